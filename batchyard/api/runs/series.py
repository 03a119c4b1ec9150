"""A metric's values in columns. A point takes 24 bytes there, and about ten times that as an object."""

import heapq
from array import array
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

from batchyard.api.views import Point

_BLOCK = 1 << 16  # points sorted at a time, since sorting makes two objects of each


class Series:
    """Iterating gives (step, value) pairs."""

    def __init__(self) -> None:
        self.steps, self.values, self.times = array("d"), array("d"), array("d")

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return zip(self.steps, self.values, strict=True)

    def add(self, step: float, value: float, time: float) -> None:
        self.steps.append(step)
        self.values.append(value)
        self.times.append(time)

    def settle(self) -> None:
        """Put the points in step order. Of those with the same step, the last one added stays."""
        steps = self.steps
        if all(earlier < later for earlier, later in pairwise(steps)):
            return
        places, key = range(len(steps)), steps.__getitem__
        blocks = [array("q", sorted(places[n : n + _BLOCK], key=key)) for n in places[::_BLOCK]]
        order = array("q", heapq.merge(*blocks, key=key))
        kept = array("q", (n for n, following in pairwise(order) if steps[n] != steps[following]))
        kept.append(order[-1])
        self.steps, self.values, self.times = (
            array("d", map(column.__getitem__, kept)) for column in (steps, self.values, self.times)
        )

    @property
    def last(self) -> Point:
        return _point(self.steps[-1], self.values[-1], self.times[-1])

    def points(self) -> Iterator[Point]:
        return map(_point, self.steps, self.values, self.times)


def _point(step: float, value: float, time: float) -> Point:
    """A whole step is an int, as the runner wrote it."""
    return Point(int(step) if step.is_integer() else step, value, datetime.fromtimestamp(time, UTC))
