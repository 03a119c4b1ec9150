"""Start a task from an earlier run's outputs, or fail if they are gone."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.plan import EACH_TRIAL
from batchyard.contract.states import Cause, State

from .errors import Ended
from .files import read_json, write_json
from .machine import Machine
from .record import read_task
from .task import Task

_RUN_IN_PATH = re.compile(r"/([^/]+)/(\1-[0-9a-f]+-\d+)(?:/|$)")


def note_filled_outputs(task: Task, outputs: dict[str, Path]) -> None:
    """Record which outputs hold files, so that a run resuming from them can tell "empty" from "deleted".

    A blob volume keeps no empty folders, so the two look the same there.
    """
    filled = [name for name, path in outputs.items() if _holds_anything(path)]
    if filled or (task.folder / paths.FILLED).exists():
        write_json(task.folder / paths.FILLED, filled)


class EarlierRun:
    def __init__(self, machine: Machine, task: Task, volume_paths: Iterable[str]) -> None:
        """The first release's plans have no `resumed_from`, so the run's id is then taken from the output paths."""
        named = (found[2] for path in volume_paths if (found := _RUN_IN_PATH.search(path)))
        self._id: str = task.plan.resumed_from or next(named, "")
        self._folder = machine.locate(f"{paths.RUNS_SHARE}/{paths.run_folder(self._id)}")
        self._task = task.id

    def require_record(self) -> None:
        deleted = self._folder.with_name(self._id + paths.DELETED_SUFFIX).exists()
        if self._id and (deleted or not (self._folder / paths.RUN).exists()):
            raise Ended(f"the run to resume from, {self._id}, has been deleted", cause=Cause.INPUT)

    def require_output(self, name: str, volume_path: str, path: Path) -> None:
        """Fail if the earlier task left this output and it is gone. A task that never ran or wrote nothing passes."""
        record = read_task(self._folder, self._task)
        filled = name in (read_json(self._folder / paths.task_folder(self._task) / paths.FILLED) or [])
        # On the runs share an output's folder is made before the command starts, and stays even if it is empty.
        made = volume_path.startswith(f"{paths.RUNS_SHARE}/") and any(
            attempt.state in (State.SUCCEEDED, State.STOPPED) or paths.is_rank_log(attempt.log)
            for attempt in record.attempts
        )
        if (filled and not _holds_anything(path)) or (made and not path.is_dir()):
            where = volume_path.replace(EACH_TRIAL, f"/{self._task}")
            raise Ended(f"the outputs to resume from, {where}, are gone", cause=Cause.INPUT)


def _holds_anything(folder: Path) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        return any(folder.iterdir())
    return False
