"""What the files of a run's record hold. They are a stored format: see docs/architecture.md."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import model_validator

from batchyard.cloud.connection import Stored
from batchyard.contract.states import Cause, State
from batchyard.plan.trials import trial_id

FORMAT = 1
# The reason with which `cancel` terminates a Batch job. Batch keeps it, which tells a cancelled run from others.
CANCEL_REASON = "cancelled"
DEADLINE = "the run reached its deadline"
EXPIRED = "the stack expired"


class Git(Stored):
    commit: str | None
    dirty: bool
    url: str | None = None
    """Set when the job names a repository as its code."""


class RunRecord(Stored):
    """run.json, written by whoever submits."""

    format: int = FORMAT
    id: str
    job: str
    pool: str
    owner: str
    """pulumi or cli."""
    definition: dict[str, Any]
    code_hash: str
    git: Git | None
    params: dict[str, Any]
    experiment: str | None
    tags: dict[str, str]
    inputs: dict[str, str]
    outputs: dict[str, dict[str, str]]
    """The volume/path of each output, by step. A job without steps has the step `main`."""
    trials: int | None = None
    resumed_from: str | None = None
    submitted_at: datetime
    submitter: str | None = None
    """Who submitted it. Runs of the first release do not say."""

    @property
    def is_stand_in(self) -> bool:
        """Whether this was made up from the run's Batch job, because run.json has not been written."""
        return not self.code_hash

    @property
    def task_ids(self) -> list[str]:
        return [trial_id(number) for number in range(self.trials)] if self.trials else list(self.outputs)

    @property
    def has_many_tasks(self) -> bool:
        return bool(self.trials) or "steps" in self.definition


class NodeRecord(Stored):
    id: str
    gpus: list[str] = []


class AttemptRecord(Stored):
    node: str
    """The primary."""
    pool: str
    started_at: datetime
    nodes: list[NodeRecord] = []
    ranks: int = 1
    share: float = 1
    """How many nodes it takes up: 0.25 for one slot of four, 2 for two nodes."""
    state: str = "running"
    phase: str | None = None
    finished_at: datetime | None = None
    exit_code: int | None = None
    reason: str | None = None
    cause: str | None = None
    log: str | None = None
    """The log that shows why it failed."""


class TaskRecord(Stored):
    """tasks/<task>/state.json, written by the runner."""

    state: str
    attempts: list[AttemptRecord]
    reason: str | None = None
    """Why it ended without an attempt."""

    @property
    def finished(self) -> bool:
        return self.state not in ("running", "retrying", "interrupted")


@dataclass(frozen=True)
class TaskSummary:
    """A finished task, as the name of an empty file in ended/ gives it: one listing reads thousands."""

    task: str
    state: str
    objective: float | None
    attempts: int
    preemptions: int
    node_seconds: float
    started_at: datetime
    finished_at: datetime

    @staticmethod
    def parse(name: str) -> "TaskSummary":
        task, state, objective, attempts, preemptions, node_ms, *times = name.split("~")
        started, finished = (datetime.fromtimestamp(int(ms) / 1000, UTC) for ms in times[:2])
        value = float(objective) if objective else None
        return TaskSummary(
            task, state, value, int(attempts), int(preemptions), int(node_ms) / 1000, started, finished
        )


class EndRecord(Stored):
    """end.json: how a run ended when the runner could not say, kept for when its Batch job is gone."""

    state: State
    reason: str | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    finished_at: datetime | None = None
    tasks: dict[str, State] = {}
    """The state of each task that recorded no end itself."""

    @model_validator(mode="after")
    def _with_cause(self) -> Self:
        """The first release stored only the sentence."""
        self.cause = self.cause or {DEADLINE: Cause.DEADLINE, EXPIRED: Cause.EXPIRED}.get(self.reason or "")
        return self


def now() -> datetime:
    return datetime.now(UTC)
