"""Builders for what storage and Batch can say about a run."""

from datetime import UTC, datetime

from batchyard.cloud.jobs.run_job import stand_in_record
from batchyard.cloud.jobs.status import Evidence
from batchyard.contract.task import TaskRecord, TaskSummary
from batchyard.plan.names import RunId

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
_BASE = stand_in_record(RunId("train", "0123abcd", 1), {"creationTime": NOON})
SINGLE = _BASE.model_copy(update={"definition": {"command": "x"}, "code_hash": "c"})
STEPS = SINGLE.model_copy(
    update={
        "definition": {"steps": {"a": {"command": "x"}, "b": {"command": "y", "after": ["a"]}}},
        "outputs": {"a": {}, "b": {}},
    }
)


def sweep(**keys):
    definition = {"command": "x", "sweep": {"space": {"n": {"choice": [0, 1, 2]}}, **keys}}
    return SINGLE.model_copy(update={"definition": definition, "trials": 3})


def job(state="active", why=None, closed=True):
    ended = {"terminateReason": why, "endTime": NOON.isoformat()} if why else {}
    return {
        "state": state,
        "onAllTasksComplete": "TerminateJob" if closed else "noAction",
        "executionInfo": ended,
    }


def task_record(state, *attempts):
    each = [
        {"node": "n", "pool": "p", "started_at": NOON.isoformat(), **attempt} for attempt in attempts or [{}]
    ]
    return TaskRecord.from_json({"state": state, "attempts": each})


def seen(record=SINGLE, *, batch=(), ended=(), objective=None, **more):
    """`batch` and `ended` give the tasks' states in order, as Batch and the runners have them. None is no word."""
    started = {"executionInfo": {"startTime": NOON.isoformat(), "exitCode": 137}}
    tasks = {
        name: {"id": name, "state": state, **({} if state == "active" else started)}
        for name, state in zip(record.task_ids, batch, strict=False)
        if state
    }
    summaries = {
        name: TaskSummary.parse(f"{name}~{state}~{objective or ''}~1~0~1000~0~1000")
        for name, state in zip(record.task_ids, ended, strict=False)
        if state
    }
    return Evidence(record, batch_tasks=tasks, summaries=summaries, **more)
