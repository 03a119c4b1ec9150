"""Room on the node's own disk. It lies outside the task's folder, so Batch never cleans it up."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from .files import locked, remove, try_lock
from .machine import Machine, node_setting


def claim_scratch(machine: Machine, held: ExitStack) -> Path:
    """A new folder, marked as in use for as long as this runner lives, and removed with `held`."""
    folder = _disk(machine) / os.urandom(8).hex()
    with locked(machine.folder("locks") / "scratch"):
        folder.mkdir()
        try_lock(held.enter_context((folder / "lock").open("a")).fileno())
    held.callback(remove, folder)
    return folder


def reap_scratch(machine: Machine) -> None:
    with locked(machine.folder("locks") / "scratch"):
        for folder in list(_disk(machine).iterdir()):
            with ExitStack() as opened:
                try:
                    abandoned = try_lock(opened.enter_context((folder / "lock").open()).fileno())
                except FileNotFoundError:  # half removed
                    abandoned = True
                if abandoned:
                    remove(folder)


def _disk(machine: Machine) -> Path:
    """On the larger of the temp disk, where Batch keeps tasks, and the OS disk."""
    own = machine.folder("scratch")
    if (
        node_setting("USER", "") == "self"
        or shutil.disk_usage(own).total >= shutil.disk_usage("/var/lib").total
    ):
        return own
    other = Path("/var/lib/batchyard-scratch")
    other.mkdir(exist_ok=True)
    return other
