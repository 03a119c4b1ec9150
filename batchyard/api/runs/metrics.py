"""Read a run's metrics, and rank a sweep's trials."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from batchyard.api.html import Table
from batchyard.api.runs.series import Series
from batchyard.api.views import TaskInfo
from batchyard.cloud.jobs.history import ranked
from batchyard.cloud.jobs.status import Status
from batchyard.cloud.parallel import each
from batchyard.cloud.records.models import RunRecord
from batchyard.cloud.records.store import Records, attempt_folder
from batchyard.contract.states import State
from batchyard.errors import InputError, suggest
from batchyard.notices import warn
from batchyard.plan.names import RunId
from batchyard.plan.trials import trial_params
from batchyard.spec.sweep import Sweep


@dataclass(frozen=True)
class CompactMetrics:
    """`Metrics`, with each series in columns."""

    series: dict[str, Series]
    trials: list[TaskInfo]
    task: str | None


def read_metrics(
    records: Records, run: RunId, record: RunRecord, trials: list[TaskInfo], task: str | None = None
) -> CompactMetrics:
    """Without `task`, a sweep gives its best trial's, and steps give all. `trials` are best first."""
    if task is not None or trials:
        task = task_named(record, task) if task is not None else trials[0].id
        return CompactMetrics(read_columns(records, run, task), trials, task)
    found = [(step, *item) for step in record.outputs for item in read_columns(records, run, step).items()]
    uses = Counter(name for _, name, _ in found)
    series = {name if uses[name] == 1 else f"{step}/{name}": own for step, name, own in found}
    return CompactMetrics(series, [], None)


def task_named(record: RunRecord, name: str) -> str:
    """The id of a step or a trial. A trial also goes by its number."""
    ids = record.task_ids
    if (task := f"trial-{name}" if str(name).isdigit() and record.trials else name) not in ids:
        hint = f"Its trials are trial-0 to {ids[-1]}." if record.trials else suggest(task, ids, "tasks")
        raise InputError(f"{record.id} has no task '{name}'. {hint}")
    return task


def read_columns(records: Records, run: RunId, task: str) -> dict[str, Series]:
    """Over all attempts."""
    record = records.task(run, task)
    attempts = range(1, len(record.attempts) + 1 if record else 0)
    return parse_series(
        records.share.chunks(f"{attempt_folder(run, task, attempt)}/metrics.jsonl") for attempt in attempts
    )


def parse_series(files: Iterable[Iterable[bytes]]) -> dict[str, Series]:
    """Each file comes in chunks. The last write of a step wins, and a half-written line is passed over."""
    found: dict[str, Series] = defaultdict(Series)
    for line in (line for chunks in files for line in _lines(chunks)):
        try:
            item = json.loads(line.decode())
            point = float(item["step"]), float(item["value"]), float(item["time"])
            found[item["name"]].add(*point)
        except (ValueError, KeyError, TypeError):
            continue
    for series in found.values():
        series.settle()
    return dict(found)


def list_tasks(records: Records, run: RunId, record: RunRecord, status: Status) -> Table[TaskInfo]:
    """A sweep's trials, best first; or the steps, in order."""
    if not record.trials:
        return Table(TaskInfo(task, {}, str(state), None) for task, state in status.tasks.items())
    written = record.definition["sweep"]
    if not (sweep := _drawn_by(written)):
        warn(
            f"a newer Batchyard drew the trials of {run}, so their params are left out. Upgrade to see them."
        )
    trials = {
        task: TaskInfo(
            task,
            trial_params(sweep, n) if sweep else {},
            str(state),
            status.ended[task].objective if task in status.ended else None,
        )
        for n, (task, state) in enumerate(status.tasks.items())
    }
    if objective := written.get("objective"):
        running = [trial for trial in trials.values() if trial.state == State.RUNNING]
        for trial in each(lambda trial: _with_live_objective(records, run, objective, trial), running):
            trials[trial.id] = trial
    order = ranked(record, {task: (trial.state, trial.objective) for task, trial in trials.items()})
    return Table(trials[task] for task in order)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole
    yield rest


def _drawn_by(written: Mapping[str, Any]) -> Sweep | None:
    """The keys that decide each trial's params. None if this release does not know the method or a dimension.

    They are read strictly, since a default in place of an unknown value would give params that no trial had.
    """
    try:
        return Sweep.model_validate(
            {key: written[key] for key in ("space", "method", "seed") if key in written}
        )
    except ValidationError:
        return None


def _with_live_objective(
    records: Records, run: RunId, objective: Mapping[str, Any], trial: TaskInfo
) -> TaskInfo:
    best = {"minimize": min, "maximize": max}.get(objective.get("goal", ""))
    reduce = objective.get("reduce", "last")
    if not best or reduce not in ("last", "best"):  # A newer release's rule: only its runner can apply it.
        return trial
    if not (series := read_columns(records, run, trial.id).get(objective.get("metric", ""))):
        return trial
    last = series.values[-1]
    numbers = (value for value in series.values if not math.isnan(value))
    return replace(trial, objective=best(numbers, default=last) if reduce == "best" else last)
