"""Files that a task has open through its mount, which Azure Files would know by their SMB handles.

Only Linux can tell cheaply whether a file is open. On other systems, every file counts as closed.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

# For each file that is open for writing, its status when a request last read it.
_last_read: dict[Path, os.stat_result] = {}


def is_open(path: Path) -> bool:
    """Whether another process has the file open. This server's own reads are no handles."""
    if not _refuses_lease(path, writers_only=False):
        return False
    real = os.path.realpath(path)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and any(file.path == real for file in process.open_files()):
                return True
    return False


def note_read(path: Path) -> None:
    """Reading a file or its properties makes a node send what it has written, which brings listings up to date."""
    if _refuses_lease(path, writers_only=True):
        _last_read[path] = path.stat()
    else:
        _last_read.pop(path, None)


def listed_status(path: Path, status: os.stat_result) -> os.stat_result:
    """What a listing shows. It does not ask the node, so it lags for a file that is open for writing."""
    earlier = _last_read.get(path)
    if earlier and earlier.st_ino == status.st_ino and _refuses_lease(path, writers_only=True):
        return earlier
    _last_read.pop(path, None)
    return status


def _refuses_lease(path: Path, *, writers_only: bool) -> bool:
    """Linux grants a read lease only on a file that nobody writes, and a write lease only if nobody has it open."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # Opening a leased file signals the holder. The default signal would end this process, and SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK if writers_only else fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
