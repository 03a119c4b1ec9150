"""A run's state, from what storage and Batch say."""

from datetime import timedelta

import pytest
from status.evidence import NOON, STEPS, job, seen, sweep, task_record

from batchyard.cloud.jobs.status import run_status, telling_tasks
from batchyard.cloud.records.models import EndRecord

OPEN, ALL_RAN = job(), job("completed", "AllTasksComplete")
TIMED_OUT = job("completed", "MaxWallClockTimeExpiry")
OBJECTIVE = {"objective": {"metric": "loss", "goal": "minimize"}}


def main(state, *attempts):
    return {"main": task_record(state, *attempts)}


@pytest.mark.parametrize(
    ("evidence", "state", "cause", "reason"),
    [
        (seen(job=job(closed=False)), "queued", "unsubmitted", "its submission has not finished"),
        (seen(job=OPEN, batch=["active"]), "queued", "no-node", "waiting for a node"),
        (seen(job=OPEN, batch=["active"], task_records=main("retrying")), "queued", "no-node", "waiting to start again"),
        (seen(job=OPEN, batch=["active"], needs_moving=True), "queued", "moving", "its move to another pool has not finished"),
        (seen(job=job("Disabled"), batch=["active"]), "queued", "disabled", "its Batch job is disabled"),
        (seen(job=OPEN, batch=["running"], needs_moving=True), "running", None, None),
        (seen(job=OPEN, batch=["Running"], task_records=main("running", {"phase": "setup"})), "running", None, "setup"),
        (seen(task_records=main("succeeded")), "succeeded", None, None),
        (seen(task_records=main("failed", {"reason": "slow", "cause": "time"})), "failed", "time", "slow"),
        (seen(task_records=main("failed", {"reason": "new", "cause": "of-a-later-release"})), "failed", "of-a-later-release", "new"),
        (seen(job=TIMED_OUT, task_records=main("succeeded")), "succeeded", None, None),
        (seen(job=OPEN, batch=["completed"], stderr="a\nno share\n"), "failed", None, "the task ended without a result (no share)"),
        (seen(job=TIMED_OUT, batch=["completed"]), "failed", "deadline", "the run reached its deadline"),
        (seen(job=TIMED_OUT, expires=NOON + timedelta(days=1)), "failed", "deadline", "the run reached its deadline"),
        (seen(job=TIMED_OUT, expires=NOON), "failed", "expired", "the stack expired"),
        (seen(job=job("terminating", "cancelled"), batch=["active"]), "cancelled", None, "cancelled"),
        (seen(job=job("completed", "UserTerminate")), "cancelled", None, "its Batch job was terminated (userterminate)"),
        (seen(job=job("deleting"), batch=["running"]), "cancelled", None, "its Batch job was deleted"),
        (seen(), "cancelled", None, "its Batch job was deleted"),
        (seen(end=EndRecord(state="cancelled", reason="destroyed")), "cancelled", None, "destroyed"),
        # The first release stored the sentence and no code.
        (seen(end=EndRecord(state="failed", reason="the stack expired")), "failed", "expired", "the stack expired"),
    ],
)  # fmt: skip
def test_a_run_of_one_task(evidence, state, cause, reason):
    status = run_status(evidence)
    assert (status.state, status.cause, status.reason, status.tasks) == (
        state,
        cause,
        reason,
        {"main": state},
    )


@pytest.mark.parametrize(
    ("evidence", "state", "tasks", "reason"),
    [
        (seen(STEPS, job=OPEN, batch=["active"] * 2), "queued", "queued queued", "waiting for a node"),
        (seen(STEPS, job=OPEN, batch=["running", "active"]), "running", "running queued", None),
        (seen(STEPS, job=OPEN, batch=["completed", "active"], ended=["succeeded"]), "running", "succeeded queued", None),
        (seen(STEPS, job=job(closed=False), ended=["succeeded"]), "queued", "succeeded queued", "its submission has not finished"),
        (seen(STEPS, ended=["succeeded"] * 2), "succeeded", "succeeded succeeded", None),
        (seen(STEPS, job=job("completed", "TaskFailed"), batch=["completed", "active"], ended=["failed"], task_records={"a": task_record("failed", {"reason": "oops"})}), "failed", "failed skipped", "step a: oops"),
        (seen(STEPS, job=ALL_RAN, batch=["completed"] * 2, ended=["succeeded"]), "failed", "succeeded failed", "step b: it ended without a result"),
        (seen(STEPS, job=TIMED_OUT, batch=["completed", "active"]), "failed", "cancelled cancelled", "the run reached its deadline"),
        (seen(STEPS, end=EndRecord(state="failed", reason="kept", tasks={"a": "failed"})), "failed", "failed cancelled", "kept"),
        (seen(sweep(), job=OPEN, batch=["completed", "running"]), "running", "failed running queued", None),
        (seen(sweep(), ended=["succeeded", "failed", "stopped"]), "succeeded", "succeeded failed stopped", "1 trial(s) failed"),
        (seen(sweep(), ended=["failed"] * 3), "failed", "failed failed failed", "3 trial(s) failed, and none succeeded; trial-0: it ended without a result"),
        (seen(sweep(max_failures=0), ended=["succeeded", "failed", "cancelled"]), "failed", "succeeded failed cancelled", "1 trial(s) failed, more than max_failures; trial-1: it ended without a result"),
        (seen(sweep(), ended=["succeeded", "failed", "cancelled"]), "cancelled", "succeeded failed cancelled", "cancelled"),
        (seen(sweep(**OBJECTIVE), ended=["succeeded"] * 3), "succeeded", "succeeded " * 3, "no trial reported the objective 'loss'"),
        (seen(sweep(**OBJECTIVE), ended=["succeeded"] * 3, objective=0.5), "succeeded", "succeeded " * 3, None),
    ],
)  # fmt: skip
def test_a_run_of_many_tasks(evidence, state, tasks, reason):
    status = run_status(evidence)
    assert (status.state, list(status.tasks.values()), status.reason) == (state, tasks.split(), reason)


@pytest.mark.parametrize(
    ("evidence", "recorded"),
    [
        (seen(task_records=main("failed")), True),
        (seen(end=EndRecord(state="cancelled")), True),
        (seen(STEPS, ended=["failed", "skipped"]), True),
        (seen(job=TIMED_OUT), False),
        (seen(job=OPEN, batch=["active"], task_records=main("retrying")), False),
        (seen(sweep(), job=OPEN, batch=["completed", "running"], end=EndRecord(state="cancelled")), False),
    ],
)
def test_a_state_is_kept_only_when_storage_alone_tells_it(evidence, recorded):
    assert run_status(evidence).recorded == recorded


@pytest.mark.parametrize(
    ("evidence", "tasks"),
    [
        (seen(STEPS, job=OPEN, batch=["running", "active"]), ["a"]),
        (seen(sweep(), job=OPEN, batch=["running"] * 3), []),
        (seen(sweep(), ended=["failed"] * 3), ["trial-0"]),
        (seen(sweep(), ended=["failed", "succeeded", "succeeded"]), []),
    ],
)
def test_only_running_steps_and_the_deciding_failure_have_their_records_read(evidence, tasks):
    assert telling_tasks(evidence) == tasks
