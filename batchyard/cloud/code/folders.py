"""Read local folders: their entries, their files and their ignore files."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from batchyard.errors import InputError
from batchyard.host import is_windows
from batchyard.spec.document import decode, display_path

DOWNLOAD_MARKER = ".batchyard-download"
OUR_IGNORE_FILE = ".batchyardignore"
NEVER_SENT = {".git", ".batchyard", ".DS_Store", "__pycache__", OUR_IGNORE_FILE}


@dataclass(frozen=True)
class LocalFile:
    path: str
    """Relative to the folder that was listed."""
    source: str
    size: int
    executable: bool
    stamp: int
    """When the file last changed, in nanoseconds."""


class Verdict(NamedTuple):
    """What the last matching pattern says of a path."""

    ignored: bool
    depth: int
    """How many folders lie between the pattern's file and the path. The nearer pattern is the stronger."""


@dataclass
class _IgnoreFile:
    path: Path

    @cached_property
    def spec(self) -> GitIgnoreSpec:
        name = display_path(self.path)
        try:
            return GitIgnoreSpec.from_lines(decode(self.path.read_bytes(), name).split("\n"))
        except OSError as error:
            raise InputError(f"{name}: cannot be read: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{name}: {error}. Correct that line.") from None


@dataclass(frozen=True)
class Rules:
    """The ignore files of one name that apply in a folder, each with the path from it to that folder."""

    name: str
    files: tuple[tuple[_IgnoreFile, str], ...] = ()

    def with_file_in(self, folder: str | Path, lead: str = "") -> "Rules":
        path = Path(folder, self.name)
        return Rules(self.name, (*self.files, (_IgnoreFile(path), lead))) if path.is_file() else self

    def inside(self, name: str) -> "Rules":
        return Rules(self.name, tuple((file, f"{lead}{name}/") for file, lead in self.files))

    def verdict(self, name: str, is_folder: bool, depth: int = 0) -> Verdict | None:
        """What the nearest ignore file with a matching pattern says.

        The folder being listed is `depth` levels up. An ignore file that ignores that whole folder is
        skipped, because the user named the folder on purpose.
        """
        for file, lead in reversed(self.files):
            if (ignored := file.spec.check_file(lead + name + "/" * is_folder).include) is None:
                continue
            top = "".join(f"{part}/" for part in lead.split("/")[: -1 - depth])
            if not (top and file.spec.match_file(top)):
                return Verdict(ignored, lead.count("/"))
        return None

    def ask_for(self, name: str, is_folder: bool) -> bool:
        """Whether a `!` pattern that matches spells out this very name."""
        return any(
            pattern.include is False
            and str(pattern.pattern).strip().removeprefix("!").rstrip("/").rpartition("/")[2] == name
            and pattern.match_file(lead + name + "/" * is_folder)
            for file, lead in self.files
            for pattern in file.spec.patterns
        )


def entries_of(folder: str) -> Iterator[list[os.DirEntry[str]]]:
    """The folder's entries in batches, so that a caller can give up on a huge folder early."""
    try:
        with os.scandir(folder) as entries:
            while some := list(islice(entries, 1000)):
                yield some
    except OSError as error:
        raise InputError(f"{display_path(Path(folder))}: cannot be read: {error.strerror}.") from None


def real_path(folder: str, above: tuple[str, ...]) -> str:
    """Resolve links, and refuse a loop. `above` holds the real paths of the folders that led to this one."""
    if (real := os.path.realpath(folder)) in above:
        raise InputError(f"{display_path(Path(folder))}: this link leads to a folder above it. Ignore it.")
    return real


def describe_file(source: str, path: str) -> LocalFile | None:
    """Links are followed, since their targets will not be on the node. Sockets and the like are passed over."""
    try:
        info = os.stat(source)  # noqa: PTH116
    except OSError as error:
        raise InputError(
            f"{display_path(Path(source))}: {error.strerror}. Mend the link or ignore it."
        ) from None
    if not stat.S_ISREG(info.st_mode):
        return None
    # On Windows, st_ctime is when the file was made, and the execute bit only reflects the name's ending.
    if is_windows():
        return LocalFile(path, source, info.st_size, False, info.st_mtime_ns)
    return LocalFile(
        path, source, info.st_size, bool(info.st_mode & 0o100), max(info.st_ctime_ns, info.st_mtime_ns)
    )


def read_download_marker(folder: Path) -> dict[str, list[str | int]]:
    """What `batchyard download` has written in the folder: each file's remote and local version."""
    with suppress(OSError, ValueError):
        return json.loads((folder / DOWNLOAD_MARKER).read_bytes())
    return {}
