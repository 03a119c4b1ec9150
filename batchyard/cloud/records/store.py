"""Read and write run records on the runs share. The layout is a stored format: see docs/architecture.md."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from batchyard.cloud.connection import Connection, Stored, check_format
from batchyard.cloud.records.models import FORMAT, EndRecord, RunRecord, TaskRecord, TaskSummary
from batchyard.plan.names import RunId

if TYPE_CHECKING:
    from batchyard.cloud.services.share import Share

_INDEX = ".batchyard/index"
_CONNECTION = ".batchyard/connection.json"
_FAR_FUTURE_MS = 10**13 - 1

S = TypeVar("S", bound=Stored)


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
