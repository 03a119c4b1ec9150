"""Scratch folders on the node's own disk. They are outside the task's folder, so the runner must remove them."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from .files import locked, remove, try_lock
from .machine import Machine, node_setting


def claim_scratch(machine: Machine, held: ExitStack) -> Path:
    """Make a scratch folder, which is removed when `held` closes. A lock in it shows that its runner is alive."""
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
                except FileNotFoundError:
                    # An earlier removal got as far as the lock file.
                    abandoned = True
                if abandoned:
                    remove(folder)


def _disk(machine: Machine) -> Path:
    """The parent of all scratch folders, on the VM's temporary disk or its OS disk, whichever is larger."""
    own = machine.folder("scratch")
    if (
        node_setting("USER", "") == "self"
        or shutil.disk_usage(own).total >= shutil.disk_usage("/var/lib").total
    ):
        return own
    other = Path("/var/lib/batchyard-scratch")
    other.mkdir(exist_ok=True)
    return other
