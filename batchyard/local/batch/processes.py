"""Start commands, and later find and kill everything that they started.

A process belongs to a family if it carries the family's mark in its environment, is in the session of
one of its commands, or descends from a process that does. That catches what left the process group.
"""

import asyncio
import hashlib
import os
import shlex
import subprocess
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from ..store import Store

_MARK = "BATCHYARD_LOCAL_FAMILY"
_START_TIME_SLACK = 1.0
_PATIENCE = 10.0


class Processes:
    """Every process that one local cloud has started, grouped in `Family` objects."""

    def __init__(self, folder: Path, store: Store) -> None:
        self._store = store
        # A copy of the folder has another inode, so its server never kills the original's processes.
        identity = f"{(folder / 'token').read_text()}:{folder.stat().st_ino}"
        self._prefix = hashlib.sha256(identity.encode()).hexdigest()[:16] + "-"
        self._living: dict[str, Family] = {}

    def family(self) -> "Family":
        return Family(self, self._prefix + uuid.uuid4().hex)

    def remember(self, family: "Family") -> None:
        self._living[family.mark] = family
        self._store.put("family", family.mark, {"leaders": list(family.leaders.items())})
        self._store.flush()

    def forget(self, family: "Family") -> None:
        if self._living.pop(family.mark, None):
            self._store.delete("family", family.mark)

    def end_all(self) -> None:
        """Kill what this server started, and what an earlier one in the same folder left behind."""
        leaders = {pid: at for family in self._living.values() for pid, at in family.leaders.items()}
        try:
            recorded = list(self._store.load("family"))
            for mark, record in recorded:
                if mark.startswith(self._prefix):
                    leaders.update(record["leaders"])
        finally:  # The store may have been deleted.
            _kill(self._prefix, leaders, since=0)
        for mark, _ in recorded:
            self._store.delete("family", mark)


class Family:
    """Commands that end together, with all that they leave in the background."""

    def __init__(self, processes: Processes, mark: str) -> None:
        self._processes = processes
        self.mark = mark
        self.leaders: dict[int, float] = {}  # Process id and start time of each command.

    async def run(self, command_line: str, folder: Path, environment: Mapping[str, str]) -> int:
        """Run a command without a shell in `folder/wd`. Raises OSError or ValueError if it cannot start."""
        arguments = shlex.split(command_line)
        if not arguments:
            raise ValueError("The command line is empty")
        with (folder / "stdout.txt").open("ab") as out, (folder / "stderr.txt").open("ab") as err:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder / "wd",
                env={**environment, _MARK: self.mark},
                start_new_session=True,
            )
        try:
            self.leaders[process.pid] = psutil.Process(process.pid).create_time()
        except psutil.Error:  # macOS says nothing about a process that has already exited.
            self.leaders[process.pid] = time.time()
        exited = _watch(process)
        self._processes.remember(self)
        code = await exited
        return 128 - code if code < 0 else code

    async def end(self) -> None:
        if self.leaders:
            since = min(self.leaders.values()) - _START_TIME_SLACK
            await asyncio.to_thread(_kill, self.mark, dict(self.leaders), since)
            self._processes.forget(self)
            self.leaders.clear()


def _watch(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def report(code: int) -> None:
        if not exited.done():
            exited.set_result(code)

    threading.Thread(target=lambda: loop.call_soon_threadsafe(report, process.wait()), daemon=True).start()
    return exited


def _kill(mark: str, leaders: Mapping[int, float], since: float) -> None:
    """SIGKILL the family until none of it is left, since a member may fork while it is being found."""
    deadline = time.monotonic() + _PATIENCE
    spared: set[int] = set()
    while time.monotonic() < deadline:
        members = [process for process in _members(mark, leaders, since) if process.pid not in spared]
        if not members:
            return
        for process in members:
            try:
                process.kill()  # psutil checks the start time first, in case the id has been reused.
            except psutil.AccessDenied:
                spared.add(process.pid)
            except psutil.Error:
                continue
        time.sleep(0.002)


def _members(mark: str, leaders: Mapping[int, float], since: float) -> list[psutil.Process]:
    # Each command leads a Unix session. Once the leader has exited, that session looks the same as a later
    # one that reuses its id. So a session with no leader counts only if this server started the family.
    sessions = {pid for pid, started in leaders.items() if _leads(pid, started, if_gone=since > 0)}
    found: list[psutil.Process] = []
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.create_time() < since or pid == os.getpid():
                continue
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            if os.getsid(pid) in sessions or _marked(process, mark):
                found.append(process)
            else:
                children[process.ppid()].append(process)
    for process in found:  # Grows as it is walked.
        found.extend(children.pop(process.pid, ()))
    return found


def _leads(pid: int, started: float, if_gone: bool) -> bool:
    try:
        return abs(psutil.Process(pid).create_time() - started) <= _START_TIME_SLACK
    except psutil.Error:
        return if_gone


def _marked(process: psutil.Process, mark: str) -> bool:
    try:
        return process.environ().get(_MARK, "").startswith(mark)
    except psutil.AccessDenied:
        return False
