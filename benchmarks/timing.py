"""Time things in turn, and compare them."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

MEMORY_LIMIT_MB = 200


@dataclass(frozen=True)
class Sample:
    seconds: float
    requests: int | None = None
    megabytes: float | None = None

    def scaled(self, factor: float) -> "Sample":
        """For a sequential loop that was timed on a part of its work."""
        return Sample(self.seconds * factor, self.requests and round(self.requests * factor))

    def __str__(self) -> str:
        parts = [f"{self.seconds:.3g} s"]
        parts += [] if self.requests is None else [f"{self.requests:,} request{'s' * (self.requests != 1)}"]
        parts += [] if self.megabytes is None else [f"{self.megabytes:.0f} MB"]
        return ", ".join(parts)


@dataclass(frozen=True)
class Row:
    work: str
    ours: Sample
    baseline: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None

    def provided(self, condition: str, holds: bool) -> "Row":
        return replace(self, target=f"{self.target}, {condition}", met=self.met and holds)

    def in_little_memory(self) -> "Row":
        assert self.ours.megabytes is not None
        return self.provided(f"under {MEMORY_LIMIT_MB} MB", self.ours.megabytes < MEMORY_LIMIT_MB)

    def __str__(self) -> str:
        met = {True: "yes", False: "**no**", None: ""}[self.met]
        return f"| {self.work} | {self.ours} | {self.baseline} | {self.result} | {self.target} | {met} |"


def faster(work: str, ours: Sample, name: str, baseline: Sample, times: float | None) -> Row:
    ratio = baseline.seconds / ours.seconds
    row = Row(work, ours, f"{name}: {baseline}", f"{ratio:.2f}x as fast")
    return replace(row, target=f"at least {times:g}x", met=ratio >= times) if times else row


def at_most(work: str, ours: Sample, name: str, baseline: Sample, times: float | None) -> Row:
    ratio = ours.seconds / baseline.seconds
    row = Row(work, ours, f"{name}: {baseline}", f"{ratio:.2f}x the time")
    return replace(row, target=f"at most {times:g}x", met=ratio <= times) if times else row


def timed(work: Callable[[], object]) -> Sample:
    started = time.perf_counter()
    work()
    return Sample(time.perf_counter() - started)


def side_by_side(repeats: int, *sides: Callable[[], Sample]) -> list[Sample]:
    """Each side's median. They take turns, so that a busy spell of the machine hits all of them."""
    rounds = [[side() for side in sides] for _ in range(repeats)]
    return [_median(samples) for samples in zip(*rounds, strict=True)]


def in_new_process(function: Callable[..., Sample], *arguments: Any) -> Sample:
    """The sample that `function` takes, with the peak memory of a process that did nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, function, *arguments).result()


def _with_memory(function: Callable[..., Sample], *arguments: Any) -> Sample:
    return replace(function(*arguments), megabytes=_peak_bytes() / 1e6)


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `getrusage` would count the parent's peak too.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _median(samples: tuple[Sample, ...]) -> Sample:
    counts = [sample.requests for sample in samples if sample.requests is not None]
    return Sample(
        statistics.median(sample.seconds for sample in samples),
        statistics.median_high(counts) if counts else None,
        max((sample.megabytes for sample in samples if sample.megabytes), default=None),
    )
