"""Follow the links that jobs make in volumes. Storage follows none, and shows each as a small file.

On a share, the file has a fixed size and begins with XSym. In a container, BlobFuse marks the blob.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from azure.core.exceptions import HttpResponseError

from batchyard.cloud.services.store import Entry, Store
from batchyard.errors import InputError

LINK_SIZE = 1067
_MOST_HOPS = 40  # Linux follows this many links in one path.
_MOUNTS = "/fsmounts/"


class BrokenLink(Exception):
    """A link cannot be followed. The message says why."""


@dataclass(frozen=True)
class Found:
    """A file that a listing found, or a broken link and the reason."""

    path: str
    """Relative to the folder that was asked for. Empty if a single file was asked for."""
    store: Store
    entry: Entry
    broken: str | None = None


def target_of(store: Store, entry: Entry) -> str | None:
    """The path that a link points to, or None for a plain file."""
    if entry.kind == "link":
        return (store.read(entry.path) or b"").decode(errors="replace")
    if entry.size != LINK_SIZE or store.name_problem(entry.path):
        return None
    magic, *fields = (store.read(entry.path) or b"").split(b"\n", 3)
    if magic != b"XSym" or len(fields) < 3 or not fields[0].isdigit():
        return None
    return fields[2][: int(fields[0])].decode(errors="replace")


@dataclass
class Volumes:
    """The volumes as one tree, as a node has them mounted. A location in it is written volume/path."""

    open: Callable[[str], Store]
    """Raises InputError for a volume that cannot be read."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """For each mount point in the job's container, the volume/path that is mounted there."""
    _steps: dict[str, tuple[Entry | None, str | None]] = field(default_factory=dict)

    def files(
        self, root: str, inner: str = "", wanted: Callable[[str], bool] = lambda _: True
    ) -> Iterator[Found]:
        """Everything at `inner` below the folder `root`. Links are followed only at `wanted` paths."""
        location = f"{root}/{inner}".strip("/")
        store, path = self._split(location)
        if inner and store.name_problem(path):
            yield Found("", store, Entry(path, 0, "", "unreadable"))
        elif inner and (entry := store.stat(path)):
            yield from self._expand("", location, entry, (), wanted)
        elif entries := store.walk(path):
            yield from self._below("", location, entries, (), wanted)
        elif inner and (real := self._behind_links(location)) != location:
            volume, _, rest = real.partition("/")
            yield from self.files(volume, rest, wanted)
        elif not inner and path and (entry := store.stat(path)):  # The job replaced the folder with a link.
            yield from self._expand("", location, entry, (), wanted)

    def _behind_links(self, location: str) -> str:
        volume, _, path = location.partition("/")
        try:
            return self._resolve(volume, path)[0]
        except BrokenLink:
            return location

    def _below(
        self,
        shown: str,
        folder: str,
        entries: list[Entry],
        via: tuple[str, ...],
        wanted: Callable[[str], bool],
    ) -> Iterator[Found]:
        volume, _, path = folder.partition("/")
        for entry in entries:
            if wanted(below := f"{shown}/{entry.path[len(path) :].lstrip('/')}".lstrip("/")):
                yield from self._expand(below, f"{volume}/{entry.path}", entry, via, wanted)

    def _expand(
        self, shown: str, location: str, entry: Entry, via: tuple[str, ...], wanted: Callable[[str], bool]
    ) -> Iterator[Found]:
        """`via` holds the links to folders that led here."""
        store = self._split(location)[0]
        if (target := target_of(store, entry)) is None:
            yield Found(shown, store, entry)
            return
        try:
            real, file = self._resolve(location.rpartition("/")[0], target)
            if any(link.startswith(f"{real}/") for link in (*via, location)):
                raise BrokenLink("is a folder that holds the link")
        except BrokenLink as reason:
            yield Found(shown, store, entry, f"its target, {target}, {reason}")
            return
        store, path = self._split(real)
        if file:
            yield Found(shown, store, file)
        else:
            yield from self._below(shown, real, store.walk(path), (*via, location), wanted)

    def _resolve(self, folder: str, target: str) -> tuple[str, Entry | None]:
        """Where `target` leads from `folder`, name by name as Linux does it, and the file there if it is one."""
        done, ahead = self._start(folder.split("/"), target)
        hops, entry = 0, None
        while ahead:
            if entry:
                raise BrokenLink("does not exist")
            if (name := ahead.pop()) == "..":
                if not done:
                    raise BrokenLink("is in no volume")
                done.pop()
                continue
            entry, link = self._step("/".join([*done, name]))
            if link is None:
                done.append(name)
            elif (hops := hops + 1) > _MOST_HOPS:
                raise BrokenLink("is a loop of links")
            else:
                done, first = self._start(done, link)
                ahead, entry = ahead + first, None
        if not done:
            raise BrokenLink("is in no volume")
        store, path = self._split(location := "/".join(done))
        if not entry and path and not store.has_folder(path):
            raise BrokenLink("does not exist")
        return location, entry

    def _start(self, folder: list[str], target: str) -> tuple[list[str], list[str]]:
        """The folder that a target starts from, and its names, last first."""
        if target.startswith("/"):
            mount = max((m for m in self.mounts if f"{target}/".startswith(f"{m}/")), key=len, default=None)
            if mount is not None:
                folder, target = [], self.mounts[mount] + target.removeprefix(mount)
            elif _MOUNTS in target:
                folder, target = [], target.partition(_MOUNTS)[2]
            else:
                raise BrokenLink("is in no volume")
        return folder, [name for name in reversed(target.split("/")) if name not in ("", ".")]

    def _step(self, location: str) -> tuple[Entry | None, str | None]:
        """The file at `location`, and its target if it is a link. Answers are cached."""
        if location not in self._steps:
            try:
                store, path = self._split(location)
                if problem := store.name_problem(path):
                    raise BrokenLink(f"cannot be read: {problem}")
                entry = store.stat(path) if path else None
            except (InputError, HttpResponseError) as error:
                if isinstance(error, HttpResponseError) and error.status_code not in (403, 404):
                    raise
                raise BrokenLink("is in a volume that cannot be read from here") from None
            self._steps[location] = entry, entry and target_of(store, entry)
        return self._steps[location]

    def _split(self, location: str) -> tuple[Store, str]:
        volume, _, path = location.partition("/")
        return self.open(volume), path
