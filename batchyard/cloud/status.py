"""Work out a run's state from its record and, while that is not final, from Batch."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from batchyard.cloud.batch_json import ENDED, Json, is_closed, state_of, time_of
from batchyard.cloud.clients import Clients
from batchyard.cloud.moving import needs_moving
from batchyard.cloud.records import EndRecord, Records, RunRecord, TaskRecord, TaskSummary
from batchyard.plan.names import RunId
from batchyard.spec.job import MAIN_STEP

FINAL = ("succeeded", "failed", "cancelled")
CANCEL_REASON = "cancelled"
DEADLINE = "the run reached its deadline"
EXPIRED = "the stack expired"
UNSUBMITTED = "its submission has not finished"
MOVING = "its move to another pool has not finished"
DISABLED = "its Batch job is disabled"

_ALL_TASKS_RAN = ("", "alltaskscomplete", "alltaskscompleted")
_FEW_TASKS = 1000  # one page of a listing


@dataclass(frozen=True)
class Status:
    state: str
    reason: str | None = None
    exit_code: int | None = None
    finished_at: datetime | None = None
    tasks: dict[str, str] = field(default_factory=dict)
    records: dict[str, TaskRecord] = field(default_factory=dict)
    """Of the only task; of a run with many, of a few that are running or have failed."""
    ended: dict[str, TaskSummary] = field(default_factory=dict)
    """Of a run with many tasks."""
    recorded: bool = False
    """Whether storage alone tells all this, so that it can no longer change."""


@dataclass
class Observer:
    """One look at a run. Each thing is fetched at most once, and only if it is needed."""

    clients: Clients
    records: Records
    run: RunId
    record: RunRecord

    @cached_property
    def job(self) -> Json | None:
        return self.clients.batch.job(self.job_id)

    @property
    def job_id(self) -> str:
        return self.clients.connection.job_id(self.run)

    def status(self) -> Status:
        status = self.progress()
        if status.state in FINAL or "running" in status.tasks.values() or self.job is None:
            return status
        if needs_moving(self.job, self.clients.connection):
            self.clients.refresh()  # The job may be where it belongs, and our connection out of date.
            if needs_moving(self.job, self.clients.connection):
                return replace(status, reason=MOVING)
        return replace(status, reason=DISABLED) if state_of(self.job) == "disabled" else status

    def progress(self) -> Status:
        """The status, without asking whether the Batch job is held up."""
        return self._of_many() if self.record.has_many_tasks else self._of_one()

    def _of_one(self) -> Status:
        record = self.records.task(self.run, MAIN_STEP)
        if record and record.finished:
            return _recorded(record)
        task = next(self.clients.batch.tasks(self.job_id), None) if self.job else None
        if self._job_is_open() and (task is None or state_of(task) != "completed"):
            return _with_task(_unfinished(task, record), record)
        # The task may have ended between our reads, by itself or with its job.
        record = self.records.task(self.run, MAIN_STEP)
        if record and record.finished:
            return _recorded(record)
        del self.job
        saved = self.records.end(self.run)
        end = saved or self._job_ending() or self._task_failure(task or {})
        return _with_task(
            Status(end.state, end.reason, end.exit_code, end.finished_at, recorded=bool(saved)), record
        )

    def _of_many(self) -> Status:
        ids, ended = self.record.task_ids, self.records.ended_tasks(self.run)
        others, end, saved = {}, None, None
        if len(ended) < len(ids):
            if self._job_is_open():
                others = self._live_states(ids)
                if any(state == "failed" and task not in ended for task, state in others.items()):
                    del self.job  # they may have ended between our reads, by themselves or with their job
                    ended = self.records.ended_tasks(self.run)
            if not self._job_is_open():
                saved = self.records.end(self.run)
                end = saved or self._job_ending()
                others = saved.tasks if saved else self._last_states(ids, end)
                ended = self.records.ended_tasks(self.run)
        states = {task: ended[task].state if task in ended else others.get(task, "cancelled") for task in ids}
        status = self._verdict(states, ended, end)
        return replace(status, tasks=states, ended=ended, recorded=bool(saved) or len(ended) == len(ids))

    def _job_is_open(self) -> bool:
        return self.job is not None and state_of(self.job) not in ENDED

    def _live_states(self, ids: list[str]) -> dict[str, str]:
        """A task that Batch has completed, and that recorded no end, lost its runner."""
        condition = "" if len(ids) <= _FEW_TASKS else "state eq 'running'"
        found = {task["id"]: state_of(task) for task in self.clients.batch.tasks(self.job_id, condition)}
        return {
            task: {"running": "running", "completed": "failed"}.get(found.get(task, ""), "queued")
            for task in ids
        }

    def _last_states(self, ids: list[str], end: EndRecord | None) -> dict[str, str]:
        """For tasks that recorded no end, once the job is over. Terminating it leaves queued ones `active`."""
        found = {task["id"]: task for task in self.clients.batch.tasks(self.job_id)} if self.job else {}
        all_ran = self._why_over() in _ALL_TASKS_RAN and end is None
        never_started = "cancelled" if end else "skipped"
        started = "failed" if all_ran else "cancelled"
        return {
            t: started if found.get(t, {}).get("executionInfo", {}).get("startTime") else never_started
            for t in ids
        }

    def _verdict(
        self, states: dict[str, str], ended: dict[str, TaskSummary], end: EndRecord | None
    ) -> Status:
        counts = Counter(states.values())
        sweep = self.record.definition.get("sweep")
        if counts["queued"] or counts["running"]:
            running = [task for task, state in states.items() if state == "running"][: 0 if sweep else 10]
            if not counts["running"] and not is_closed(self.job or {}):
                return Status("queued", UNSUBMITTED)
            if ended or counts["running"]:
                return Status("running", records=self._task_records(running))
            return Status("queued", "waiting for a node")
        finished_at = max((summary.finished_at for summary in ended.values()), default=None)
        if end:
            return Status(end.state, end.reason, end.exit_code, end.finished_at or finished_at)
        failed = [task for task, state in states.items() if state == "failed"]
        too_many = len(failed) > (sweep.get("max_failures", 10) if sweep else 0)
        if counts["cancelled"] and not too_many:
            return Status("cancelled", CANCEL_REASON, None, finished_at)
        if too_many or (failed and not counts["succeeded"]):
            return self._failure(failed, too_many, finished_at)
        return Status("succeeded", _remarks(sweep, len(failed), ended), 0, finished_at)

    def _failure(self, failed: list[str], too_many: bool, finished_at: datetime | None) -> Status:
        records = self._task_records(failed[:1])
        last = next((record.attempts[-1] for record in records.values() if record.attempts), None)
        why = f"{failed[0]}: {(last and last.reason) or 'it ended without a result'}"
        extent = "more than max_failures" if too_many else "and none succeeded"
        reason = f"{len(failed)} trial(s) failed, {extent}; {why}" if self.record.trials else f"step {why}"
        return Status("failed", reason, last and last.exit_code, finished_at, records=records)

    def _task_records(self, tasks: list[str]) -> dict[str, TaskRecord]:
        return {task: record for task in tasks if (record := self.records.task(self.run, task))}

    def _why_over(self) -> str:
        return (self.job or {}).get("executionInfo", {}).get("terminateReason", "").lower()

    def _job_ending(self) -> EndRecord | None:
        """How the job was ended from outside. None if its own tasks ended it."""
        if self.job is None or state_of(self.job) == "deleting":
            return EndRecord(state="cancelled", reason="its Batch job was deleted")
        why, when = self._why_over(), time_of(self.job.get("executionInfo", {}).get("endTime"))
        if why in (*_ALL_TASKS_RAN, "taskfailed"):
            return None
        if why == "maxwallclocktimeexpiry":
            expires = self.clients.connection.expires
            expired = expires and when and (expires - when).total_seconds() < 60
            return EndRecord(state="failed", reason=EXPIRED if expired else DEADLINE, finished_at=when)
        reason = CANCEL_REASON if why == CANCEL_REASON else f"its Batch job was terminated ({why})"
        return EndRecord(state="cancelled", reason=reason, finished_at=when)

    def _task_failure(self, task: Json) -> EndRecord:
        info = task.get("executionInfo", {})
        failure = info.get("failureInfo", {})
        stderr = self.clients.batch.task_file(self.job_id, MAIN_STEP, "stderr.txt").strip()
        detail = stderr.splitlines()[-1] if stderr else f"{failure.get('code')}: {failure.get('message')}"
        return EndRecord(
            state="failed",
            reason=f"the task ended without a result ({detail})",
            exit_code=info.get("exitCode"),
            finished_at=time_of(info.get("endTime")),
        )


def _recorded(record: TaskRecord) -> Status:
    last = record.attempts[-1]
    return _with_task(
        Status(record.state, last.reason, last.exit_code, last.finished_at, recorded=True), record
    )


def _with_task(status: Status, record: TaskRecord | None) -> Status:
    return replace(status, tasks={MAIN_STEP: status.state}, records={MAIN_STEP: record} if record else {})


def _unfinished(task: Json | None, record: TaskRecord | None) -> Status:
    if task is None:
        return Status("queued", UNSUBMITTED)
    if state_of(task) == "running":
        return Status("running", record.attempts[-1].phase if record and record.attempts else None)
    return Status("queued", "waiting to start again" if record else "waiting for a node")


def _remarks(sweep: Json | None, failures: int, ended: dict[str, TaskSummary]) -> str | None:
    remarks = [f"{failures} trial(s) failed"] if failures else []
    if sweep and "objective" in sweep and all(summary.objective is None for summary in ended.values()):
        remarks.append(f"no trial reported the objective '{sweep['objective']['metric']}'")
    return "; ".join(remarks) or None
