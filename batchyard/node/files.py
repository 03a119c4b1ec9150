"""Small file operations that must survive a killed runner and a network share."""

import fcntl
import json
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_QUEUED_COPIES = 1000


def read_json(path: Path) -> Any:
    """The file's content, or None if there is no such file."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def write_json(path: Path, value: Any) -> None:
    """Replace the file atomically. The rename is retried, because SMB refuses it while a reader has the file open."""
    draft = path.with_name(path.name + ".tmp")
    for wait in (0.1, 0.5, 2, 5, 15, None):
        try:
            draft.write_text(json.dumps(value, indent=1))
            draft.replace(path)
            return
        except OSError:
            if wait is None:
                raise
            time.sleep(wait)


@contextmanager
def locked(path: Path, while_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock against the other tasks of this node. The kernel frees it if the holder dies."""
    with path.open("a") as file:
        while not try_lock(file.fileno()):
            while_waiting()
            time.sleep(0.1)
        yield


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def copy_tree(source: Path, target: Path, check: Callable[[], None]) -> None:
    """Copy a folder, several files at a time to hide the network's latency. Modes and broken links are left out."""
    from concurrent.futures import ThreadPoolExecutor, wait

    pool, copies = ThreadPoolExecutor(16), deque()
    next_check = 0.0

    def wait_for_all_but(count: int) -> None:
        nonlocal next_check
        while True:
            if time.monotonic() >= next_check:
                check()
                next_check = time.monotonic() + 0.2
            if len(copies) <= count:
                return
            if wait([copies[0]], timeout=1).done:
                copies.popleft().result()

    try:
        for parent, _, names in os.walk(source, onerror=_raise, followlinks=True):
            wait_for_all_but(_QUEUED_COPIES)
            (folder := target / Path(parent).relative_to(source)).mkdir(parents=True, exist_ok=True)
            for name in names:
                if Path(parent, name).is_file():
                    copies.append(pool.submit(shutil.copyfile, Path(parent, name), folder / name))
                    wait_for_all_but(_QUEUED_COPIES)
        wait_for_all_but(0)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _raise(error: OSError) -> None:
    raise error
