"""Find names in a local run's outputs that Azure would not store as they are. Local volumes take any name."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_SHOWN = 3
_RESERVED = re.compile(r"CON|PRN|AUX|NUL|CLOCK\$|COM[1-9]|LPT[1-9]", re.IGNORECASE)
# Python reads bytes that are not UTF-8 as surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_FORBIDDEN = re.compile(r'[\\:*?"<>|]')


def name_warnings(folders: Iterable[tuple[Path, str, str]]) -> list[str]:
    """A sentence for each kind of fault. A folder is given as its place, its volume/path and its volume's type."""
    examples: dict[str, list[str]] = {}
    counts: dict[str, int] = {}
    for folder, volume_path, volume_type in folders:
        for fault, path in _faults_below(folder, volume_path, volume_type):
            counts[fault] = counts.get(fault, 0) + 1
            if counts[fault] <= _SHOWN:
                examples.setdefault(fault, []).append(repr(path if len(path) <= 200 else f"...{path[-200:]}"))
    return [
        f"on Azure, {fault}: {', '.join(examples[fault])}"
        + (f" and {count - _SHOWN:,} more" if count > _SHOWN else "")
        + ". Choose other names in the job."
        for fault, count in counts.items()
    ]


def share_fault(path: str) -> str | None:
    """Why a share cannot hold the last name of this path, which starts at the share's root."""
    name = path.rpartition("/")[2]
    rules = {
        'names with \\ : * ? " < > |': _FORBIDDEN.search(name),
        "names with control characters, or that are not UTF-8": _UNPRINTABLE.search(name),
        "names that end in a dot or a space": name.endswith((".", " ")),
        "reserved names": _RESERVED.fullmatch(name),
        "names of over 255 characters": len(name) > 255,
        "paths of over 2,048 characters or 250 folders": len(path) > 2048 or path.count("/") > 250,
    }
    return next((f"a share cannot hold {what}" for what, broken in rules.items() if broken), None)


def blob_fault(path: str) -> str | None:
    """Why a blob container cannot hold the last name of this path."""
    name = path.rpartition("/")[2]
    rules = {
        "names with a backslash": "\\" in name,
        "names with control characters, or that are not UTF-8": _UNPRINTABLE.search(name),
        "names that end in a dot": name.endswith("."),
        "paths of over 1,024 characters or 254 parts": len(path) > 1024 or path.count("/") >= 254,
    }
    return next((f"a blob volume cannot hold {what}" for what, broken in rules.items() if broken), None)


def _faults_below(folder: Path, volume_path: str, volume_type: str) -> Iterator[tuple[str, str]]:
    """Each fault with its volume/path. What lies below a faulty folder is not looked at."""
    if not (fault_of := {"share": share_fault, "blob": blob_fault}.get(volume_type)):
        return
    for parent, folders, files in os.walk(folder):
        above = volume_path + parent.removeprefix(str(folder))
        spellings: dict[str, list[str]] = {}
        faulty = set()
        for name in sorted([*folders, *files]):
            spellings.setdefault(name.lower(), []).append(path := f"{above}/{name}")
            if fault := fault_of(path.partition("/")[2]):
                faulty.add(name)
                yield fault, path
        folders[:] = sorted(set(folders) - faulty)
        for twins in spellings.values() if volume_type == "share" else ():
            for path in twins if len(twins) > 1 else ():
                yield "names on a share that differ only by case are one and the same file or folder", path
