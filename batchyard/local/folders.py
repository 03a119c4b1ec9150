"""File operations that keep a request inside its root folder."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from .wire import ApiError


def inside(root: Path, relative: str) -> Path:
    """`root/relative`, refused if `..` or a symbolic link leads out of `root`."""
    parts = relative.split("/")
    path = root.joinpath(*parts)
    if "\0" in relative or ".." in parts or not stays_inside(root, path):
        raise ApiError(400, "InvalidUri", "The path does not name a resource within its folder.")
    return path


def stays_inside(root: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def visible_status(root: Path, path: Path) -> os.stat_result | None:
    """The `stat` of a directory entry. None if it has gone, links out of the root, or is neither file nor directory."""
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode) and stays_inside(root, path):
            status = path.stat()
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else None


def make_under(root: Path, relative: str) -> Path:
    """Make `root/relative` but never `root`, which would bring back a folder that was just deleted."""
    for part in Path(relative).parts:
        root /= part
        root.mkdir(exist_ok=True)
    return root


def remove_tree(folder: Path) -> None:
    """Remove a folder, read-only parts included, without following links such as mounts."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                with suppress(OSError):
                    child.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
