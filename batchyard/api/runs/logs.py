"""Read a run's logs, finished or growing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from batchyard.api.polling import polls
from batchyard.cloud.records.store import Records, attempt_folder
from batchyard.contract import paths
from batchyard.errors import InputError
from batchyard.plan.names import RunId


@dataclass
class LogReader:
    records: Records
    run: RunId
    task: str
    setup: bool
    """Whether `number` is a node, whose setup log is wanted. Otherwise it is a rank."""
    number: int
    offsets: dict[str, int] = field(default_factory=dict)

    def read(self, attempt: int | None) -> Iterator[bytes]:
        """One attempt, by default the latest."""
        latest = self._latest()
        if attempt is not None and not 1 <= attempt <= latest:
            raise InputError(f"{self.run} has had {latest} attempt(s), so there is no attempt {attempt}.")
        return self._news(attempt or latest) if latest else iter(())

    def follow(self, attempt: int | None, finished: Callable[[], bool]) -> Iterator[bytes]:
        """Go on until the run ends; without `attempt`, through its later attempts too."""
        current = attempt or max(1, self._latest())
        for _ in polls(None, "", slowest=0.7):
            over, latest = finished(), self._latest()  # asked first, so that the last lines are not missed
            yield from self._news(current)
            while attempt is None and current < latest:
                current += 1
                yield f"batchyard: attempt {current}\n".encode()
                yield from self._news(current)
            if over or current < latest:
                return

    def _latest(self) -> int:
        record = self.records.task(self.run, self.task)
        if not (record and record.attempts):
            return 0
        last = record.attempts[-1]
        count = len(last.nodes) if self.setup else last.ranks
        if last.nodes and not 0 <= self.number < count:
            noun = "node" if self.setup else "rank"
            raise InputError(
                f"{self.run} has {count} {noun}(s), numbered from 0, so there is no {self.number}."
            )
        return len(record.attempts)

    def _news(self, attempt: int) -> Iterator[bytes]:
        name = paths.setup_log(self.number) if self.setup else paths.rank_log(self.number)
        path = f"{attempt_folder(self.run, self.task, attempt)}/{name}"
        for chunk in self.records.share.chunks(path, self.offsets.get(path, 0)):
            self.offsets[path] = self.offsets.get(path, 0) + len(chunk)
            yield chunk
