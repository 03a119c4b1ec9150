"""Run records on the runs share. The layout is a stored format: see docs/architecture.md."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar

from batchyard.cloud.batch_json import Json, metadata_of
from batchyard.cloud.connection import Connection, Stored, check_format
from batchyard.plan.names import RunId
from batchyard.plan.requests import OWNER_KEY, POOL_KEY, SUBMITTER_KEY
from batchyard.plan.trials import trial_id
from batchyard.spec.job import MAIN_STEP

if TYPE_CHECKING:
    from batchyard.cloud.share import Share

FORMAT = 1
_INDEX = ".batchyard/index"
_CONNECTION = ".batchyard/connection.json"
_FAR_FUTURE_MS = 10**13 - 1

S = TypeVar("S", bound=Stored)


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

    @staticmethod
    def standing_in_for(run: RunId, job: Json) -> "RunRecord":
        """What is known of a run whose submission has made its Batch job, and not yet its record."""
        metadata = metadata_of(job)
        return RunRecord(
            id=str(run),
            job=run.job,
            pool=metadata.get(POOL_KEY, ""),
            owner=metadata.get(OWNER_KEY, ""),
            definition={},
            code_hash="",
            git=None,
            params={},
            experiment=None,
            tags={},
            inputs={},
            outputs={MAIN_STEP: {}},
            submitted_at=job["creationTime"],
            submitter=metadata.get(SUBMITTER_KEY),
        )

    @property
    def is_stand_in(self) -> bool:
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

    state: str
    reason: str | None = None
    exit_code: int | None = None
    finished_at: datetime | None = None
    tasks: dict[str, str] = {}
    """The state of each task that recorded no end itself."""


def now() -> datetime:
    return datetime.now(UTC)


def attempt_folder(run: RunId, task: str, attempt: int) -> str:
    return f"{run.folder}/tasks/{task}/attempt-{attempt}"


class Records:
    def __init__(self, share: "Share") -> None:
        self.share = share

    def run(self, run: RunId) -> RunRecord | None:
        return self._read(RunRecord, f"{run.folder}/run.json")

    def task(self, run: RunId, task: str) -> TaskRecord | None:
        return self._read(TaskRecord, f"{run.folder}/tasks/{task}/state.json")

    def ended_tasks(self, run: RunId) -> dict[str, TaskSummary]:
        return {(s := TaskSummary.parse(name)).task: s for name in self.share.names(f"{run.folder}/ended")}

    def end(self, run: RunId) -> EndRecord | None:
        return self._read(EndRecord, f"{run.folder}/end.json")

    def has_plan(self, run: RunId) -> bool:
        return self.share.stat(f"{run.folder}/plan.json") is not None

    def connection(self) -> Connection | None:
        """As of the last `pulumi up`, which a file that was handed out may not be."""
        return self._read(Connection, _CONNECTION)

    def save_run(self, run: RunId, record: RunRecord) -> None:
        self.share.write(f"{run.folder}/run.json", record.model_dump_json(indent=1).encode())

    def save_plan(self, run: RunId, plan: dict[str, Any]) -> None:
        self.share.write(f"{run.folder}/plan.json", json.dumps(plan, indent=1).encode())

    def save_end(self, run: RunId, record: EndRecord) -> None:
        self.share.write(f"{run.folder}/end.json", record.model_dump_json(indent=1).encode())

    def save_connection(self, connection: Connection) -> None:
        self.share.write(_CONNECTION, connection.to_json().encode())

    def mark_cancelled(self, run: RunId) -> None:
        self.share.touch(f"{run.folder}/cancel")

    def list_run(self, record: RunRecord) -> None:
        """Listings are lexical, so a clock that counts down puts the newest run on the first page."""
        self.share.touch(_index_file(record))

    def erase(self, run: RunId, record: RunRecord) -> None:
        """The id stays taken, since Pulumi's state or somebody's notes may still name it."""
        self.share.touch(f"{run.folder}.deleted")
        self.forget(run, record)

    def forget(self, run: RunId, record: RunRecord | None) -> None:
        """Remove the run's folder and its place in the index, and leave its id free."""
        self.share.delete_folder(run.folder, last="run.json")
        if record:
            self.share.delete(_index_file(record))

    def newest_first(self, page: int | None = None) -> Iterator[RunId]:
        seen = set()
        for name in self.share.names(_INDEX, page=page):
            if (run := RunId.parse(name.partition(".")[2])) and run not in seen:
                seen.add(run)
                yield run

    def generations(self, job: str, definition_hash: str) -> list[int]:
        names = self.share.names(job, prefix=f"{job}-{definition_hash}-")
        return [run.generation for name in names if (run := RunId.parse(name.removesuffix(".deleted")))]

    def _read(self, model: type[S], path: str) -> S | None:
        if not (content := b"".join(self.share.chunks(path))):
            return None
        data = json.loads(content)
        check_format(data.get("format", FORMAT), FORMAT, path)
        return model.model_validate(data)


def _index_file(record: RunRecord) -> str:
    return f"{_INDEX}/{_FAR_FUTURE_MS - int(record.submitted_at.timestamp() * 1000):013d}.{record.id}"
