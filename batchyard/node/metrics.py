"""Collect metrics from rank 0's output and from $BATCHYARD_METRICS, into the attempt's metrics.jsonl."""

import json
import math
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.samples import MetricPoint, read_points

from .task import Task

_LONGEST_LINE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf(?:inity)?\b)", re.IGNORECASE)


class Lines:
    """Split a stream into lines at newlines and carriage returns. Only the start of a very long line is kept."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[str]:
        *lines, rest = data.replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0], self._rest = bytes(self._rest) + lines[0], bytearray()
        self._rest += rest[: _LONGEST_LINE - len(self._rest)]
        return [line[:_LONGEST_LINE].decode(errors="replace") for line in lines if line]


class Metrics:
    def __init__(self, task: Task, attempt: int, source: Path) -> None:
        self._patterns = {name: re.compile(pattern) for name, pattern in task.step.metrics.items()}
        self._source, self._offset = source, 0
        self._target = task.attempt_folder(attempt) / paths.METRICS
        self._printed, self._appended = Lines(), Lines()
        self._lock = threading.Lock()
        self._unwritten: list[str] = []
        self._last_step: dict[str, float] = {}
        self._objective = task.sweep.objective if task.sweep else None
        self._by_step: dict[float, float] = {}
        for earlier in range(1, attempt):
            self._recall(task.attempt_folder(earlier) / paths.METRICS)

    def read_output(self, data: bytes) -> None:
        for line in self._printed.feed(data) if self._patterns else ():
            line = _COLOUR.sub("", line)
            found = {name: pattern.search(line) for name, pattern in self._patterns.items()}
            numbers = {name: _NUMBER.match(match[1] or "") for name, match in found.items() if match}
            self._add({name: float(number[0]) for name, number in numbers.items() if number})

    def flush(self, *, last: bool = False) -> None:
        with suppress(OSError), self._source.open("rb") as file:
            # Stop at the file's present size, or a fast writer would keep the runner from its other checks.
            size = os.fstat(file.fileno()).st_size
            file.seek(self._offset)
            while self._offset < size and (chunk := file.read(1 << 20)):
                self._offset += len(chunk)
                self._read_appended(chunk)
                self._write()
        if last:
            self._read_appended(b"\n")
            self.read_output(b"\n")
        self._write()

    def objective_count(self) -> int:
        return len(self._by_step)

    def objective_values(self) -> list[float]:
        with self._lock:
            return [self._by_step[step] for step in sorted(self._by_step)]

    def objective(self) -> float | None:
        return self._objective.of(self.objective_values()) if self._objective else None

    def _write(self) -> None:
        with self._lock, suppress(OSError):
            if self._unwritten:
                with self._target.open("a") as file:
                    file.write("".join(self._unwritten))
                self._unwritten.clear()

    def _read_appended(self, data: bytes) -> None:
        for line in self._appended.feed(data):
            with suppress(ValueError, AttributeError, OverflowError, RecursionError):
                self._add(
                    {key: float(v) for key, v in json.loads(line).items() if isinstance(v, int | float)}
                )

    def _add(self, values: dict[str, float]) -> None:
        """Record some metrics. Without a `step` among them, each gets its own last step plus one."""
        step = values.pop("step", math.nan)
        with self._lock:
            for name, value in values.items():
                own = step if math.isfinite(step) else self._last_step.get(name, -1) + 1
                self._keep(point := MetricPoint(name, own, value, round(time.time(), 3)))
                self._unwritten.append(point.to_line())

    def _keep(self, point: MetricPoint) -> None:
        self._last_step[point.name] = point.step
        if self._objective and point.name == self._objective.metric:
            self._by_step[point.step] = point.value

    def _recall(self, path: Path) -> None:
        with suppress(OSError), path.open("rb") as lines:
            for point in read_points(lines):
                self._keep(point)
