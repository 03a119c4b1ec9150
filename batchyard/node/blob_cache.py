"""Keep a warm node from showing a job the old state of an input in a blob volume.

Two layers cache a blob. BlobFuse forgets one a few minutes after its last use, and cannot be told to. The kernel
keeps its size and content for ever, until root drops the caches. So the runner notes which inputs tasks use. If one
may have changed since, it waits for BlobFuse to forget it, and then drops the kernel's caches.

A task thus sees its inputs as they were at submission, or newer.
"""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.plan import Blob, Fingerprint
from batchyard.contract.states import Cause

from .errors import Ended
from .files import read_json
from .machine import Machine, node_setting
from .task import Task

# BlobFuse's caches last 120 seconds, and a cached file is evicted up to one such period late.
_CACHE_SECONDS = "250"
_DROP_CACHES = "/proc/sys/vm/drop_caches"
# A blob's time is cut to whole seconds.
_TIME_SLACK = 2


@dataclass(frozen=True)
class Use:
    """A task's use of a volume/path. It is a file on the node, which is touched for as long as the task runs."""

    path: str
    version: str | None
    run: str

    def may_be_outdated_by(self, later: "Use") -> bool:
        one, other = f"{self.path}/", f"{later.path}/"
        is_same = later.version is not None and (self.path, self.version) == (later.path, later.version)
        return self.run != later.run and not is_same and (one.startswith(other) or other.startswith(one))


class BlobCache:
    def __init__(
        self, machine: Machine, task: Task, check: Callable[[], None], announce: Callable[[str], None]
    ) -> None:
        self._machine, self._task, self._check, self._announce = machine, task, check, announce
        self._seconds = float(node_setting("BLOB_CACHE_SECONDS", _CACHE_SECONDS))

    def refresh(self, inputs: list[str], outputs: list[str], held: ExitStack) -> None:
        """Return when the mounts show these inputs as they are. Each is a volume/path, in any kind of volume."""
        own = f"/{paths.run_folder(self._task.run)}/"
        reads = [self._use(path) for path in inputs if self._is_cached(path)]
        writes = [self._use(path) for path in outputs if self._is_cached(path) and own not in f"{path}/"]
        if reads:
            self._refresh(reads)
        self._note([*reads, *writes], held)

    def _refresh(self, reads: list[Use]) -> None:
        # The plan's time is the share's, so the clock of the machine that submitted does not matter.
        submitted = min((self._task.run_folder / paths.PLAN).stat().st_mtime, time.time())
        if self._task.step.after:  # An earlier step may have written the input since, on another node.
            submitted = time.time()
        earlier = self._earlier_uses()
        ends = {read: [at for use, at in earlier if use.may_be_outdated_by(read)] for read in reads}
        forgotten = 0.0
        if doubtful := [read for read in reads if ends[read]]:
            forgotten = min(submitted, max(at for read in doubtful for at in ends[read])) + self._seconds
        while time.time() < forgotten:
            self._pause(doubtful[0].path)
        # A drop slows every task of the node, so a stream of short trials gets one only now and then.
        if self._last_drop() < max(forgotten, time.time() - self._seconds):
            self._drop()
        limit = time.time() + self._seconds
        for read in reads:
            self._wait_until_current(read.path, read in doubtful, submitted + self._seconds, limit)

    def _wait_until_current(self, path: str, was_used: bool, misses_expire: float, limit: float) -> None:
        """Compare the input with its fingerprint. A blob may have been replaced or deleted since, which is no fault."""
        newest = self._fingerprint(path).newest
        mount = self._machine.locate(path.partition("/")[0])
        while True:
            last_look = time.time()
            old = [blob.path for blob in newest if _looks_older(mount / blob.path, blob, was_used)]
            lacks_some = not all(os.path.lexists(mount / blob.path) for blob in newest)
            is_there = self._machine.locate(path).exists()
            if is_there and not old and not (lacks_some and last_look < misses_expire):
                return
            if last_look >= limit:
                if not old:
                    return
                raise Ended(
                    f"node {self._machine.id} still has an old copy of {mount.name}/{old[0]}, which was replaced "
                    "before this run was submitted. Another task there may have it open: submit again when "
                    "that has ended",
                    cause=Cause.MOUNT,
                )
            self._pause(path)
            self._drop()

    def _pause(self, path: str) -> None:
        self._announce(f"waiting for the node's cache of {path} to expire")
        until = time.monotonic() + self._seconds / 25
        while (left := until - time.monotonic()) > 0:
            self._check()
            time.sleep(min(left, 0.2))

    def _drop(self) -> None:
        began = time.time()
        # If the system refuses, the comparison with the fingerprint still stands guard.
        with suppress(OSError):
            Path(node_setting("DROP_CACHES", _DROP_CACHES)).write_text("3")
        self._drop_mark.touch()
        os.utime(self._drop_mark, (began, began))

    @property
    def _drop_mark(self) -> Path:
        return self._machine.folder("blobs") / "dropped"

    def _last_drop(self) -> float:
        return self._drop_mark.stat().st_mtime if self._drop_mark.exists() else 0

    def _earlier_uses(self) -> list[tuple[Use, float]]:
        """Each with the time of its end. Those that every cache has forgotten are removed."""
        found, outlived = [], self._last_drop() - self._seconds
        for file in self._machine.folder("blobs").glob("*.json"):
            # Another task may be writing the file, or removing it.
            with suppress(FileNotFoundError, ValueError):
                if (ended := file.stat().st_mtime) < outlived:
                    file.unlink()
                else:
                    found += [(Use(**use), ended) for use in read_json(file) or []]
        return found

    def _note(self, uses: list[Use], held: ExitStack) -> None:
        if not uses:
            return
        file, done = self._machine.folder("blobs") / f"{os.urandom(8).hex()}.json", threading.Event()
        file.write_text(json.dumps([asdict(use) for use in uses]))

        def keep_touching() -> None:
            while not done.wait(self._seconds / 50):
                with suppress(OSError):
                    os.utime(file)

        threading.Thread(target=keep_touching, daemon=True).start()
        held.callback(done.set)

    def _is_cached(self, path: str) -> bool:
        return self._seconds > 0 and self._task.plan.volume_type(path) == "blob"

    def _fingerprint(self, path: str) -> Fingerprint:
        return (self._task.plan.fingerprints or {}).get(path) or Fingerprint(None, [])

    def _use(self, path: str) -> Use:
        tidy = "/".join(part for part in path.split("/") if part not in ("", "."))
        return Use(tidy, self._fingerprint(tidy).version, self._task.run)


def _looks_older(file: Path, blob: Blob, was_used: bool) -> bool:
    """Whether the mount shows an earlier version of the blob.

    A file that this node wrote is a little older than its blob too. So time alone counts only if the node has read it.
    """
    try:
        status = file.lstat()
    except OSError:
        return False
    return status.st_mtime < blob.modified - _TIME_SLACK and (was_used or status.st_size != blob.size)
