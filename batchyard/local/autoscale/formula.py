"""Evaluate an autoscale formula against a pool's samples."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ..wire import parse_time
from .samples import PERIOD, Samples
from .syntax import READ_ONLY, WRITABLE, Expression, parse
from .values import (
    CONSTANTS,
    DEALLOCATION_OPTIONS,
    FUNCTIONS,
    FormulaError,
    Interval,
    Timestamp,
    Value,
    combine,
    member,
    number,
    show,
)

_DEFAULT_PERCENT = 70.0


@dataclass(frozen=True)
class Situation:
    """All that a formula can see."""

    samples: Samples
    now: float = 0.0  # On the samples' clock.
    wall_time: float = 0.0  # What `time()` answers, in seconds since 1970.
    target_dedicated: int = 0
    target_low_priority: int = 0
    current: Mapping[str, float] = field(default_factory=dict)  # Metrics read without `GetSample`.
    samples_lost: bool = False  # Every read of samples fails.


@dataclass(frozen=True)
class Decision:
    dedicated: int
    low_priority: int
    deallocation: str
    results: str  # As in `autoScaleRun.results`.


class _Stop(Exception):
    """The formula called `stop()`."""


def evaluate(formula: str, situation: Situation) -> Decision:
    """Raises `FormulaError`, after which Batch leaves the pool's size alone."""
    evaluator = _Evaluator(situation)
    try:
        with suppress(_Stop):
            for statement in parse(formula):
                evaluator.value(statement)
    except (ArithmeticError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise FormulaError(f"The formula could not be evaluated: {error}") from None
    return evaluator.decision()


class _Evaluator:
    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._assigned: dict[str, Value] = {}
        self._given: dict[str, Value] = {
            **CONSTANTS,
            **{name: float(situation.current.get(name[1:], 0)) for name in READ_ONLY},
            "$TargetDedicatedNodes": float(situation.target_dedicated),
            "$TargetLowPriorityNodes": float(situation.target_low_priority),
            "$NodeDeallocationOption": "requeue",
        }

    def decision(self) -> Decision:
        dedicated, low_priority, option = (self._read(name) for name in WRITABLE)
        if not isinstance(option, str) or option not in DEALLOCATION_OPTIONS:
            raise FormulaError(f"{show(option)} is not a node deallocation option")
        shown = dict(zip(WRITABLE, (dedicated, low_priority, option), strict=True)) | self._assigned
        results = ";".join(f"{name}={show(value)}" for name, value in shown.items())
        return Decision(_node_count(dedicated), _node_count(low_priority), option, results)

    def value(self, node: Expression) -> Value:
        parts = node.parts
        match node.form:
            case "number":
                return float(node.text)
            case "string":
                return node.text[1:-1]
            case "name":
                return self._read(node.text)
            case "assign":
                self._assigned[node.text] = self.value(parts[0])
                return self._assigned[node.text]
            case "choice":
                return self.value(parts[1] if self._true(parts[0]) else parts[2])
            case "unary" if node.text == "!":
                return float(not self._true(parts[0]))
            case "unary":
                return combine("*", self.value(parts[0]), -1.0)
            case "binary" if node.text in ("&&", "||"):
                # Batch does not promise to skip the right-hand side, so both are evaluated.
                return float((all if node.text == "&&" else any)([self._true(part) for part in parts]))
            case "binary":
                return combine(node.text, self.value(parts[0]), self.value(parts[1]))
            case "member":
                return member(self.value(parts[0]), node.text)
            case "call":
                return self._call(node.text, [self.value(part) for part in parts])
            case "method":
                return self._method(parts[0].text[1:], node.text, [self.value(part) for part in parts[1:]])

    def _read(self, name: str) -> Value:
        return self._assigned[name] if name in self._assigned else self._given[name]

    def _true(self, node: Expression) -> bool:
        return number(self.value(node)) != 0

    def _call(self, name: str, arguments: list[Value]) -> Value:
        match name, arguments:
            case "stop", []:
                raise _Stop
            case "time", []:
                return Timestamp(self._situation.wall_time)
            case "time", [str(text)]:
                return Timestamp(parse_time(text))
            case "stop" | "time", _:
                raise FormulaError(f"Wrong arguments for {name}")
        return FUNCTIONS[name](*arguments)

    def _method(self, metric: str, name: str, arguments: list[Value]) -> Value:
        samples, now = self._situation.samples, self._situation.now
        if self._situation.samples_lost:
            raise FormulaError(
                f"The formula could not be evaluated: no samples of ${metric}", "InsufficientSampleData"
            )
        match name, arguments:
            case "GetSamplePeriod", []:
                return Interval(PERIOD)
            case "Count", []:
                return float(len(samples.window(metric, now, -math.inf, now)))
            case "HistoryBeginTime", []:
                return Timestamp(self._situation.wall_time - (now - samples.began(now)))
            case "GetSamplePercent", _:
                return samples.percent(now, *self._window(arguments))
            case "GetSample", [float(count)]:
                return samples.latest(metric, now, int(count))
            case "GetSample", [*bounds, float(percent)]:
                return self._enough_samples(metric, bounds, percent)
            case "GetSample", _:
                return self._enough_samples(metric, arguments, _DEFAULT_PERCENT)
        raise FormulaError(f"Wrong arguments for {name}")

    def _enough_samples(self, metric: str, bounds: list[Value], wanted: float) -> list[float]:
        samples, now = self._situation.samples, self._situation.now
        start, end = self._window(bounds)
        received = samples.percent(now, start, end)
        if received < wanted:
            message = (
                f"Insufficient data from data set: ${metric} wanted {wanted:g}%, received {received:.0f}%"
            )
            raise FormulaError(message, "InsufficientSampleData")
        return samples.window(metric, now, start, end)

    def _window(self, bounds: list[Value]) -> tuple[float, float]:
        """Start and end on the samples' clock. A single bound reaches up to now."""
        if len(bounds) not in (1, 2):
            raise FormulaError("A window of samples has one or two bounds")
        ages = [self._age(bound) for bound in bounds]
        now = self._situation.now
        return now - max(ages), now - (min(ages) if len(ages) == 2 else 0)

    def _age(self, bound: Value) -> float:
        if isinstance(bound, Interval):
            return bound.seconds
        if isinstance(bound, Timestamp):
            return self._situation.wall_time - bound.seconds
        raise FormulaError(f"Expected a time or an interval, found {show(bound)}")


def _node_count(value: Value) -> int:
    if not math.isfinite(number(value)):
        raise FormulaError(f"{show(value)} is not a number of nodes")
    return max(0, int(number(value)))
