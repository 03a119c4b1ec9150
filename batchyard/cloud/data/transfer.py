"""Copy files to and from storage. Nothing that differs is overwritten unless that is asked for."""

import errno
import hashlib
import json
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

from batchyard.cloud.cache import write_atomically
from batchyard.cloud.code.folders import DOWNLOAD_MARKER, LocalFile, read_download_marker
from batchyard.cloud.code.scan import hash_file
from batchyard.cloud.parallel import each
from batchyard.cloud.services.store import CHUNK, Entry, Store
from batchyard.errors import BatchyardError, InputError
from batchyard.host import unwritable_paths
from batchyard.text import some_of

_THREADS = 32  # Each may hold a chunk in memory.
# Errors that concern one file's name or path. Others, such as a full disk, stop the whole download.
_FILE_ERRORS = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)


@dataclass(frozen=True)
class RemoteFile:
    path: str
    """As users see it, and where it goes below a download folder."""
    store: Store
    entry: Entry


@dataclass(frozen=True)
class Transfer:
    """What a download or an upload did."""

    destination: str
    copied: list[str]
    unchanged: list[str]
    bytes: int


class _Changed(Exception):
    """A file was deleted or rewritten while it was read. The message says which."""


class IncompleteDownload(BatchyardError):
    """Some files could not be fetched. All the others were."""

    def __init__(self, transfer: Transfer, failed: dict[str, str]) -> None:
        self.transfer = transfer
        self.failed = failed
        """Why, by path."""
        lines = [f"  {path!r}: {reason}" for path, reason in failed.items()]
        super().__init__("\n".join([f"{len(failed):,} file(s) or folder(s) could not be fetched:", *lines]))


def download(
    files: list[RemoteFile], folder: Path, *, force: bool = False, closed: str | None = None
) -> Transfer:
    """A file that cannot be fetched does not stop the others. IncompleteDownload then names it.

    `closed` is a run's folder, such as job/run, in which no node writes any more. That saves a request for each file.
    """
    problems = unwritable_paths([file.path for file in files])
    _refuse_escapes([file for file in files if file.path not in problems], folder)
    marker = read_download_marker(folder)
    problems |= {f.path: problem for f in files if (problem := f.store.name_problem(f.entry.path))}
    failed = {path: f"{problem}. Give it another name in the job." for path, problem in problems.items()}

    def is_current(file: RemoteFile) -> bool:
        target = folder / file.path
        with _noting_failure(file, failed):
            if file.path not in failed and target.is_file():
                if file.store.listings_lag and not (closed and f"/{closed}/" in f"/{file.entry.path}"):
                    file = replace(file, entry=file.store.stat(file.entry.path) or file.entry)
                return marker.get(file.path) == _mark(file, target) or _same(file.store, file.entry, target)
        return False

    current = each(is_current, files, _THREADS) if folder.exists() else [False] * len(files)
    wanted = [file for file, same in zip(files, current, strict=True) if not same and file.path not in failed]
    if not force:
        _refuse_overwrite([str(folder / file.path) for file in wanted if os.path.lexists(folder / file.path)])
    sizes: list[int] = []

    @cache
    def make_parent(parent: str) -> None:
        (folder / parent).mkdir(parents=True, exist_ok=True)

    def fetch(file: RemoteFile) -> None:
        with _noting_failure(file, failed):
            make_parent(file.path.rpartition("/")[0])
            sizes.append(_fetch(file, folder / file.path))
            marker[file.path] = _mark(file, folder / file.path)

    if wanted:
        make_parent("")
    try:
        each(fetch, [file for file in wanted if file.entry.size <= CHUNK], _THREADS)
        each(fetch, [file for file in wanted if file.entry.size > CHUNK], threads=2)
    finally:
        if sizes:
            write_atomically(folder / DOWNLOAD_MARKER, json.dumps(marker).encode())
    copied = [file.path for file in wanted if file.path not in failed]
    unchanged = [file.path for file, same in zip(files, current, strict=True) if same]
    transfer = Transfer(str(folder), copied, unchanged, sum(sizes))
    if failed:
        raise IncompleteDownload(transfer, dict(sorted(failed.items())))
    return transfer


@contextmanager
def _noting_failure(file: RemoteFile, failed: dict[str, str]) -> Iterator[None]:
    """Record in `failed` an error that concerns only this file. Any other, such as an outage, is raised."""
    from azure.core.exceptions import HttpResponseError

    from batchyard.cloud.services.azure_errors import code_of

    try:
        yield
    except _Changed as error:
        failed[file.path] = f"it was {error} during the download. Run the command again."
    except HttpResponseError as error:
        if error.status_code not in (400, 409):
            raise
        failed[file.path] = f"storage refuses it ({code_of(error)})."
    except OSError as error:
        if error.errno not in _FILE_ERRORS:
            raise
        failed[file.path] = f"it cannot be written on this machine ({error.strerror})."


def upload(
    files: dict[str, LocalFile], store: Store, present: list[Entry], *, force: bool = False
) -> list[str]:
    """Send `files`, by their path in the store, and return the paths that had to be sent."""
    entries = {entry.path: entry for entry in present}
    current = each(
        lambda path: path in entries and _same(store, entries[path], Path(files[path].source)),
        files,
        _THREADS,
    )
    wanted = [path for path, same in zip(files, current, strict=True) if not same]
    if not force:
        _refuse_overwrite([path for path in wanted if path in entries])
    send({path: files[path] for path in wanted}, store)
    return wanted


def send(files: dict[str, LocalFile], store: Store) -> None:
    def send_one(path: str) -> None:
        with Path(files[path].source).open("rb") as content:
            store.write(path, content, files[path].size)

    each(send_one, [path for path, file in files.items() if file.size <= CHUNK], _THREADS)
    each(send_one, [path for path, file in files.items() if file.size > CHUNK], threads=2)


def _fetch(file: RemoteFile, target: Path) -> int:
    """The file appears under its name only when whole."""
    draft = target.with_name(f".{uuid.uuid4().hex}.partial~")
    try:
        with draft.open("wb") as output:
            size = _copy(file.store, file.entry, output)
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return size


def _copy(store: Store, entry: Entry, output: BinaryIO) -> int:
    writing = threading.Lock()

    def copy_chunk(offset: int) -> int:
        if (chunk := store.read(entry.path, offset)) is None:
            raise _Changed("deleted")
        with writing:
            output.seek(offset)
            return output.write(chunk)

    if entry.size < CHUNK and (size := copy_chunk(0)) < CHUNK:
        return size
    # A listing's size is stale while a node has the file open, so the size is asked for again. It is
    # checked afterwards too, since the chunks of a file that was rewritten would mix two versions.
    before = store.stat(entry.path)
    size = sum(each(copy_chunk, range(0, (before or entry).size, CHUNK), threads=4))
    after = store.stat(entry.path)
    if before is None or after is None or (after != before and after.size <= before.size):
        raise _Changed("rewritten")
    output.truncate(size)
    return size


def _same(store: Store, entry: Entry, local: Path) -> bool:
    return local.stat().st_size == entry.size and hash_remote(store, entry.path) == hash_file(local)


def hash_remote(store: Store, path: str) -> str:
    content = hashlib.sha256()
    for chunk in store.chunks(path):
        content.update(chunk)
    return content.hexdigest()


def _mark(file: RemoteFile, target: Path) -> list[str | int]:
    local = target.stat()
    return [file.entry.path, file.entry.version, file.entry.size, local.st_size, local.st_mtime_ns]


def _refuse_escapes(files: list[RemoteFile], folder: Path) -> None:
    @cache
    def is_inside(parent: str) -> bool:
        return (folder / parent).resolve().is_relative_to(folder.resolve())

    for file in files:
        if {"..", ""} & set(file.path.split("/")) or not is_inside(file.path.rpartition("/")[0]):
            raise BatchyardError(f"{file.path!r} would land outside {folder}. Nothing was downloaded.")


def _refuse_overwrite(paths: list[str]) -> None:
    if paths:
        raise InputError(
            f"this would overwrite files that differ: {some_of(paths)}. "
            "Nothing was copied. Choose another place, or add --force."
        )
