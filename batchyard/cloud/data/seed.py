"""Keep a volume in step with its seed folder, and never lose what was changed or uploaded there."""

import json
from pathlib import Path
from typing import Any

from batchyard.cloud.clients import Clients
from batchyard.cloud.code.folders import describe_file
from batchyard.cloud.code.scan import data_files, hash_files, refuse_lfs_pointers
from batchyard.cloud.data.seed_plan import Noted, SeedState, plan_seed
from batchyard.cloud.data.transfer import hash_remote, send
from batchyard.cloud.parallel import each
from batchyard.cloud.services.share import check_share_path
from batchyard.cloud.services.store import CHUNK, Entry
from batchyard.errors import BatchyardError, InputError
from batchyard.notices import warn
from batchyard.spec.document import display_path
from batchyard.text import some_of

_THREADS = 32  # Each may hold a chunk in memory.


def sync_seed(clients: Clients, volume: str, folder: Path, first: bool = False) -> None:
    """Send what changed, or refuse before any file is touched. `first`: the seed is new to this volume."""
    _Sync(clients, volume, folder, first).apply()


def seed_refusals(clients: Clients, volume: str, folder: Path) -> list[str]:
    """Why `sync_seed` would refuse. Writes nothing."""
    try:
        _Sync(clients, volume, folder, first=False)
    except InputError as error:
        return [str(problem) for problem in error.problems]
    return []


class _Sync:
    """A sync that has been planned, and found to lose nothing."""

    def __init__(self, clients: Clients, volume: str, folder: Path, first: bool) -> None:
        self._volume, self._folder = volume, display_path(folder)
        self._store, self._runs_share = clients.volume(volume), clients.records.share
        self._note = f".batchyard/seeds/{volume}.json"
        self._pending = f".batchyard/seeds/{volume}.pending.json"
        self._files = {file.path: file for file in data_files(folder)}
        self._state = SeedState(
            wanted=hash_files(folder, list(self._files.values())),
            present={entry.path: entry.version for entry in self._store.walk("")},
            noted={path: Noted(*note) for path, note in self._load(self._note).items()},
            pending=self._load(self._pending),
            ignores_case=clients.connection.volumes[volume].type == "share",
            first=first,
        )
        self._seen: dict[str, Entry | None] = {}
        doubtful: list[str] = []
        # A trial plan collects the files whose content matters, so that they can be read in parallel.
        plan_seed(self._state, doubtful.append)
        contents = dict(zip(doubtful, each(self._read, doubtful, _THREADS), strict=True))
        self._plan = plan_seed(self._state, contents.get)
        self._check()

    def apply(self) -> None:
        plan, state = self._plan, self._state
        if plan.send:
            begun = {path: sorted({*state.pending.get(path, ()), state.wanted[path]}) for path in plan.send}
            self._runs_share.write(self._pending, json.dumps({**state.pending, **begun}).encode())
        each(self._delete, plan.delete)
        each(self._send, [path for path in plan.send if self._files[path].size <= CHUNK], _THREADS)
        each(self._send, [path for path in plan.send if self._files[path].size > CHUNK], threads=2)
        versions = {self._key(e.path): e.version for e in self._store.walk("")} if plan.send else {}
        sent = {path: Noted(state.wanted[path], versions.get(self._key(path), "")) for path in plan.send}
        self._runs_share.write(self._note, json.dumps(plan.noted | sent).encode())
        if plan.send or state.pending:
            self._runs_share.delete(self._pending)
        if plan.kept:
            warn(
                "the seed leaves these files as they are, since they were changed or uploaded in the volume "
                f"'{self._volume}': {some_of(sorted(plan.kept))}."
            )

    def _check(self) -> None:
        plan = self._plan
        if plan.twins:
            raise InputError(
                f"{self._folder}: names on the share '{self._volume}' ignore case, so these files would "
                f"overwrite each other: {some_of(sorted(plan.twins))}. Rename them."
            )
        if plan.conflicts:
            example = f"{self._volume}/{min(plan.conflicts)}"
            raise InputError(
                f"the seed {self._folder} would overwrite files that were changed or uploaded in the volume "
                f"'{self._volume}': {some_of(sorted(plan.conflicts))}. No file was touched. To keep the volume's copy, "
                "remove the file from the seed, or make the seed's copy the same. To use the seed's copy, "
                f"run `batchyard upload FILE {example} --force` first."
            )
        for path in plan.send if self._state.ignores_case else ():
            check_share_path(path)
        refuse_lfs_pointers([self._files[path] for path in plan.send], self._folder)

    def _key(self, path: str) -> str:
        return path.lower() if self._state.ignores_case else path

    def _load(self, path: str) -> dict[str, Any]:
        return json.loads(b"".join(self._runs_share.chunks(path)) or "{}")

    def _read(self, path: str) -> str:
        self._seen[self._key(path)] = self._store.stat(path)
        return hash_remote(self._store, path)

    def _delete(self, path: str) -> None:
        self._stop_if_changed(path)
        self._store.delete(path)

    def _send(self, path: str) -> None:
        file = self._files[path]
        self._stop_if_changed(path)
        send({path: file}, self._store)
        if describe_file(file.source, path) != file:
            raise BatchyardError(f"{file.source} changed while it was being uploaded. Run `pulumi up` again.")

    def _stop_if_changed(self, path: str) -> None:
        """A long sync gives others time to write, so each file is looked at again just before its turn."""
        now, then = self._store.stat(path), self._seen.get(self._key(path))
        if now is not None and (then is None or now.version != then.version):
            raise BatchyardError(
                f"{self._volume}/{path} was written while the seed was being synced, and is left as it is. "
                "Run `pulumi up` again."
            )
