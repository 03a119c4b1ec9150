"""Decide from the records of a run's other tasks whether this step or trial should run."""

import time
from contextlib import suppress
from graphlib import TopologicalSorter

from batchyard.contract import paths
from batchyard.contract.states import State
from batchyard.contract.trials import trial_number

from .record import read_task
from .task import Task


def reason_to_skip(task: Task) -> str | None:
    if _too_many_failures(task):
        return "more trials failed than max_failures allows"
    for parent in task.step.after:
        if (state := _final_state(task, parent)) != State.SUCCEEDED:
            was_run = state not in (State.SKIPPED, State.CANCELLED)
            return f"the step {parent} failed" if was_run else f"the step {parent} was {state}"
    return None


def nothing_else_can_run(task: Task) -> bool:
    """After a failure: whether the job should end now, rather than start each remaining task only to skip it."""
    if task.sweep:
        return _too_many_failures(task)
    steps = task.plan.steps
    records = {name: read_task(task.run_folder, name) for name in steps}
    doomed = {name for name, record in records.items() if record.finished and record.state != State.SUCCEEDED}
    for name in TopologicalSorter({name: step.after for name, step in steps.items()}).static_order():
        if doomed.intersection(steps[name].after):
            doomed.add(name)
    waiting = {name for name, record in records.items() if not record.finished}
    return bool(waiting) and waiting <= doomed


def _too_many_failures(task: Task) -> bool:
    """Whether more trials have failed than max_failures allows.

    Counting means listing a folder of all failures. With a limit of 200 or more that is slow, so only one trial in
    every limit / 100 does it.
    """
    if not task.sweep or (limit := task.sweep.max_failures) >= task.sweep.trials:
        return False
    if trial_number(task.id) % max(1, limit // 100):
        return False
    with suppress(FileNotFoundError):
        return len(list((task.run_folder / paths.FAILED).iterdir())) > limit
    return False


def _final_state(task: Task, parent: str) -> State:
    """How an earlier step ended. Its record is waited for, since this node's view of the share can lag."""
    limit = time.monotonic() + 10
    while not (record := read_task(task.run_folder, parent)).finished and time.monotonic() < limit:
        time.sleep(0.5)
    return record.state
