"""Unpack a code snapshot."""

import gzip
import os
import tarfile
from collections.abc import Callable
from pathlib import Path

from .errors import Ended

_CHUNK = 1 << 20
_CHECK_EVERY = 5000


def unpack(source: Path, folder: Path, check: Callable[[], None]) -> None:
    """Extract a snapshot into `folder`. Links and paths with `..` are refused, so nothing can land outside it.

    `TarFile.extractall` would take several times as long, since it resolves each path.
    """
    folder.mkdir()
    made, count = {""}, 0
    with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        while member := archive.next():
            name = member.name
            if not (member.isreg() or member.isdir()) or name.startswith("/") or ".." in name.split("/"):
                raise Ended(f"the code snapshot is damaged: {name!r} is not a plain file inside its folder")
            if (parent := name if member.isdir() else name.rpartition("/")[0]) not in made:
                (folder / parent).mkdir(parents=True, exist_ok=True)
                made.add(parent)
            if member.isreg():
                _write(f"{folder}/{name}", member, stream)
            if (count := count + 1) % _CHECK_EVERY == 0:
                check()
        # Read to the end, where gzip verifies its checksum.
        while stream.read(_CHUNK):
            pass


def _write(path: str, member: tarfile.TarInfo, stream: gzip.GzipFile) -> None:
    """`stream` is at the start of the member's content."""
    mode = 0o755 if member.mode & 0o100 else 0o644
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        for start in range(0, member.size, _CHUNK):
            chunk = stream.read(min(_CHUNK, member.size - start))
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
        os.utime(descriptor, (member.mtime, member.mtime))
    finally:
        os.close(descriptor)
