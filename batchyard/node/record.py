"""Write the runner's part of a run's record: the task's state.json, and its summary in ended/."""

from datetime import datetime, timezone
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.states import State
from batchyard.contract.stored import now
from batchyard.contract.task import AttemptRecord, TaskRecord, TaskSummary

from .errors import Ended
from .files import read_json, write_json


def read_task(run_folder: Path, task: str) -> TaskRecord:
    """A task that has not started has no file yet, and reads as unfinished."""
    stored = read_json(run_folder / paths.task_folder(task) / paths.STATE)
    return TaskRecord.from_json(stored) if stored else TaskRecord(state=State.RUNNING, attempts=[])


class Recorder:
    """Keeps the record of this runner's own task, and saves every change."""

    def __init__(self, run_folder: Path, task: str) -> None:
        self._run_folder, self._task = run_folder, task
        self._file = run_folder / paths.task_folder(task) / paths.STATE
        self._record = read_task(run_folder, task)

    @property
    def state(self) -> State:
        return self._record.state

    @property
    def finished(self) -> bool:
        return self._record.finished

    @property
    def attempts(self) -> list[AttemptRecord]:
        return self._record.attempts

    def begin(self, node: str, pool: str) -> int:
        """Add an attempt, and return its number. An earlier one with no end lost its node, which uses no retry."""
        for number, earlier in enumerate(self.attempts, start=1):
            if earlier.state is None:
                earlier.state, earlier.finished_at = State.INTERRUPTED, self._last_write(number)
        self.attempts.append(AttemptRecord(node, pool, now()))
        self._attempt_folder(len(self.attempts)).mkdir(parents=True, exist_ok=True)
        self._save(State.RUNNING)
        return len(self.attempts)

    def update(self, attempt: AttemptRecord) -> None:
        """Replace what is known of the current attempt."""
        if attempt != self.attempts[-1]:
            self.attempts[-1] = attempt
            self._save(State.RUNNING)

    def end(self, ending: Ended, retries: int, objective: float | None) -> None:
        last = self.attempts[-1]
        last.state, last.cause, last.reason = ending.state, ending.cause, ending.reason or None
        last.exit_code, last.log, last.phase, last.finished_at = ending.exit_code, ending.log, None, now()
        self._record.objective = None if objective is None else repr(objective)
        failures = sum(attempt.state == State.FAILED for attempt in self.attempts)
        state = State.INTERRUPTED if ending.state == State.OVERDUE else ending.state
        self._save(State.RETRYING if state == State.FAILED and failures <= retries else state)

    def warn(self, warnings: list[str]) -> None:
        """They are saved with the attempt's end."""
        self._record.warnings = warnings or None

    def skip(self, state: State, reason: str) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._record.reason, self._record.skipped_at = reason, now()
        self._save(state)

    def publish_summary(self) -> None:
        if self._record.warnings:
            _touch(self._run_folder / paths.WARNED / self._task)
        _touch(self._run_folder / paths.ENDED / TaskSummary.of(self._task, self._record).name)
        if self.state == State.FAILED:
            _touch(self._run_folder / paths.FAILED / self._task)

    def _attempt_folder(self, attempt: int) -> Path:
        return self._run_folder / paths.attempt_folder(self._task, attempt)

    def _last_write(self, attempt: int) -> datetime:
        """When the attempt last wrote to a file, which is the best guess at when its node was lost."""
        times = [path.stat().st_mtime for path in (self._file, *self._attempt_folder(attempt).glob("*"))]
        moment = datetime.fromtimestamp(max(times), timezone.utc)
        return moment.replace(microsecond=moment.microsecond // 1000 * 1000)

    def _save(self, state: State) -> None:
        self._record.state = state
        write_json(self._file, self._record.to_json())


def _touch(path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    path.open("a").close()
