"""What differs when the user's own machine runs Windows. Nodes always run Linux."""

import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from types import ModuleType

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"\\|?*]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?", re.IGNORECASE)


def is_windows() -> bool:
    return sys.platform == "win32"


def relative_path(path: PurePath, start: PurePath | str = ".", paths: ModuleType = os.path) -> str:
    """The way from `start` to `path`, written with "/" so that it is the same text on every system."""
    try:
        way = paths.relpath(path, start)
    except ValueError:  # Windows has no relative path from one drive to another.
        way = paths.abspath(path)
    return way.replace(paths.sep, "/")


def unwritable_paths(paths: Sequence[str]) -> dict[str, str]:
    """Those of these remote paths that cannot be saved in one folder on this machine, each with the reason."""
    if not is_windows():
        return {}
    twins = dict.fromkeys(
        _case_twins(paths), "Windows ignores case, so it cannot tell this name from another in the download"
    )
    return twins | {path: problem for path in paths if (problem := _windows_problem(path))}


def _windows_problem(path: str) -> str | None:
    """A backslash or a drive letter could lead out of the folder, and the other names mean something else."""
    if found := _FORBIDDEN.search(path):
        return f"Windows allows no {found[0]!r} in a name"
    for name in path.split("/"):
        if name.endswith((".", " ")):
            return f"Windows drops the dot or space that ends {name!r}"
        if _DEVICE.fullmatch(name):
            return f"Windows takes {name!r} for a device"
    return None


def _case_twins(paths: Sequence[str]) -> list[str]:
    """The files whose path, ignoring case, is also that of another file or of a folder."""
    counts = Counter(path.lower() for path in paths)
    folders = {path[:at] for path in counts for at, character in enumerate(path) if character == "/"}
    return [path for path in paths if counts[path.lower()] > 1 or path.lower() in folders]
