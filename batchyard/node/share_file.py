"""Append to a file on a share, so that neither an eviction nor an outage of the share loses much of it."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

_SYNC_SECONDS = 5.0
_SYNC_BYTES = 4 << 20
_MOST_KEPT = 1 << 30
_CLOSING_PAUSES = (0.1, 0.5, 2, 5, 15)


class ShareFile:
    """Bytes go straight to the file, and a copy is kept until a sync confirms that the share has them.

    While the share fails, the copy grows on the node's disk, and the writer sees no error.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._timer: threading.Timer | None = None
        self._kept = _new_copy()
        # Where in the file the kept bytes belong. None until the file has been opened.
        self._start: int | None = None
        self._failing = False
        self._dropped = 0

    def write(self, data: bytes) -> None:
        with self._lock:
            self._keep(data)
            if not self._failing:
                try:
                    file = self._open()
                    file.write(data)
                    file.flush()
                except OSError:
                    self._fail()
            if not self._failing and self._kept.tell() >= _SYNC_BYTES:
                self._sync()
            self._sync_later()

    def close(self) -> None:
        """Sync, giving a failing share some time to come back. A later write opens the file again."""
        with self._lock:
            self._sync()
            for pause in _CLOSING_PAUSES:
                if self._failing and not _is_gone(self._path.parent):
                    time.sleep(pause)
                    self._sync()
            self._close_file()

    def _keep(self, data: bytes) -> None:
        # After one drop everything is dropped, so that the log has a single gap, where the note says it is.
        if not self._dropped and self._kept.tell() < _MOST_KEPT:
            with suppress(OSError):
                self._kept.write(data)
                return
        self._dropped += len(data)

    def _open(self) -> IO[bytes]:
        if self._file is None:
            self._file = self._path.open("ab")
            if self._start is None:
                self._start = self._file.tell()
        return self._file

    def _sync(self) -> None:
        if not (self._kept.tell() or self._dropped):
            return
        try:
            file = self._open()
            if self._failing:
                self._write_again()
            os.fsync(file.fileno())
            self._start = os.fstat(file.fileno()).st_size
        except OSError:
            self._fail()
            return
        with suppress(OSError):
            self._kept.close()
        self._kept, self._failing, self._dropped = _new_copy(), False, 0

    def _write_again(self) -> None:
        """Write the kept bytes at their own place, since any part of them may have reached the share."""
        with self._path.open("r+b") as file:
            file.seek(self._start or 0)
            try:
                self._kept.seek(0)
                shutil.copyfileobj(self._kept, file)
            finally:
                self._kept.seek(0, os.SEEK_END)
            if self._dropped:
                file.write(
                    f"\nbatchyard: {self._dropped:,} bytes were lost while the share failed\n".encode()
                )

    def _sync_later(self) -> None:
        if self._timer is None and (self._kept.tell() or self._dropped):
            self._timer = threading.Timer(_SYNC_SECONDS, self._on_timer)
            self._timer.daemon = True
            self._timer.start()

    def _on_timer(self) -> None:
        with self._lock:
            self._timer = None
            self._sync()
            self._sync_later()

    def _fail(self) -> None:
        self._failing = True
        self._close_file()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            if file:
                file.close()


def _new_copy() -> "SpooledTemporaryFile[bytes]":
    """It stays in memory while the share works, so a job that has filled the node's disk still has a log."""
    return SpooledTemporaryFile(2 * _SYNC_BYTES, buffering=0)


def _is_gone(folder: Path) -> bool:
    """Whether the share answers that there is no such folder, as it does once the run has been deleted."""
    try:
        folder.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
