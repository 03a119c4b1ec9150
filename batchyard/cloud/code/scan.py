"""List a folder's files and hash them, the same way on any machine."""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from batchyard.cloud.cache import cache_file, write_atomically
from batchyard.cloud.code.folders import (
    NEVER_SENT,
    OUR_IGNORE_FILE,
    LocalFile,
    Rules,
    describe_file,
    entries_of,
    real_path,
)
from batchyard.cloud.code.listing import Listing, list_code
from batchyard.cloud.code.windows_modes import with_execute_bits
from batchyard.errors import InputError
from batchyard.host import is_windows
from batchyard.plan.names import digest
from batchyard.spec.document import display_path
from batchyard.text import some_of

MAX_BYTES, MAX_FILES = 2 << 30, 200_000

_LFS_POINTER = re.compile(
    rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)
_LFS_POINTER_SIZES = range(120, 1024)


def code_listing(folder: Path) -> Listing:
    """What goes into a snapshot. Warns of committed files that are left out."""
    listing = list_code(folder, MAX_FILES, MAX_BYTES)
    refuse_lfs_pointers(listing.files, display_path(folder))
    if is_windows():
        listing.files = with_execute_bits(listing.files, display_path(folder))
    return listing


def code_files(folder: Path) -> list[LocalFile]:
    return code_listing(folder).files


def data_files(folder: Path) -> list[LocalFile]:
    """What goes into a volume. Data is usually in .gitignore, so only .batchyardignore counts."""
    return sorted(_walk_data(str(folder), "", Rules(OUR_IGNORE_FILE), ()), key=lambda file: file.path)


def data_hash(folder: Path) -> str:
    return digest(hash_files(folder, data_files(folder)), 32)


def hash_files(folder: Path, files: list[LocalFile]) -> dict[str, str]:
    """SHA-256 by path. Files whose size and change time are as last time are not read again."""
    if is_windows():  # Its stat has no change time, and a copy can keep both the size and the modified time.
        return {file.path: hash_file(file.source) for file in files}
    cache = cache_file("hashes", folder)
    known = {}
    with suppress(OSError, ValueError):
        known = json.loads(cache.read_bytes())
    hashes, settled = {}, {}
    # File times can be as coarse as two seconds, so a newer file could change again and keep its time.
    recent = time.time_ns() - 2 * 10**9
    for file in files:
        size, stamp, earlier = known.get(file.path, (None, None, None))
        hashes[file.path] = earlier if (size, stamp) == (file.size, file.stamp) else hash_file(file.source)
        if file.stamp < recent:
            settled[file.path] = [file.size, file.stamp, hashes[file.path]]
    if settled != known:
        with suppress(OSError):
            write_atomically(cache, json.dumps(settled).encode())
    return hashes


def hash_file(path: str | Path) -> str:
    try:
        with Path(path).open("rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{display_path(Path(path))}: cannot be read: {error.strerror}.") from None


def refuse_lfs_pointers(files: Iterable[LocalFile], where: str) -> None:
    if pointers := [file.path for file in files if file.size in _LFS_POINTER_SIZES and _is_lfs_pointer(file)]:
        raise InputError(
            f"{where}: these are Git LFS pointers, not the files that they stand for: {some_of(sorted(pointers))}. "
            "Run `git lfs install`, and `git lfs pull` in your clone; or list them in .batchyardignore."
        )


def _is_lfs_pointer(file: LocalFile) -> bool:
    with suppress(OSError), open(file.source, "rb", buffering=0) as source:  # noqa: PTH123
        return _LFS_POINTER.fullmatch(source.read(file.size)) is not None
    return False  # Hashing reports a file that cannot be read.


def _walk_data(folder: str, prefix: str, rules: Rules, above: tuple[str, ...]) -> Iterator[LocalFile]:
    above, rules = (*above, real_path(folder, above)), rules.with_file_in(folder)
    for entry in [entry for some in entries_of(folder) for entry in some if entry.name not in NEVER_SENT]:
        if (verdict := rules.verdict(entry.name, entry.is_dir(), prefix.count("/"))) and verdict.ignored:
            continue
        if entry.is_dir():
            yield from _walk_data(entry.path, f"{prefix}{entry.name}/", rules.inside(entry.name), above)
        elif file := describe_file(entry.path, prefix + entry.name):
            yield file
