"""Decide what a seed may do to a volume. A file is the seed's to change only while it holds what a seed wrote."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Noted(NamedTuple):
    """A file as the last finished sync left it. The note is the record of all these, kept on the runs share."""

    content: str
    version: str
    """Empty if the volume already had this content, so that the seed never wrote the file."""


@dataclass(frozen=True)
class SeedState:
    wanted: Mapping[str, str]
    """The seed folder: content hashes by path."""
    present: Mapping[str, str]
    """The volume: versions by path."""
    noted: Mapping[str, Noted] = field(default_factory=dict)
    pending: Mapping[str, list[str]] = field(default_factory=dict)
    """The contents that interrupted syncs set out to write."""
    ignores_case: bool = False
    first: bool = False
    """Whether the seed is new to this volume, so that the note may be about another of the same name."""


@dataclass
class SeedPlan:
    send: list[str] = field(default_factory=list)
    delete: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Files that were changed in the volume, and that stay as they are."""
    conflicts: list[str] = field(default_factory=list)
    twins: list[str] = field(default_factory=list)
    """Seed files whose names differ only in case, which a file share cannot tell apart."""
    noted: dict[str, Noted] = field(default_factory=dict)
    """What to record after this sync, apart from the files in `send`."""


def plan_seed(state: SeedState, content_of: Callable[[str], str | None]) -> SeedPlan:
    """`content_of` gives the hash of a file in the volume. Which files it is asked about depends on `state` alone.

    A file is overwritten or deleted only after its content is checked. A matching version is not enough: a
    share lists stale versions for open files, and the noted version may be that of a write by somebody else
    just after the seed's own.
    """
    key: Callable[[str], str] = str.lower if state.ignores_case else str
    present = {key(path): path for path in state.present}
    noted = {key(path): (path, note) for path, note in state.noted.items()}
    pending: dict[str, set[str]] = {}
    for path, contents in state.pending.items():
        pending.setdefault(key(path), set()).update(contents)
    wanted = Counter(map(key, state.wanted))
    plan = SeedPlan(twins=[path for path in state.wanted if wanted[key(path)] > 1])

    for path, content in state.wanted.items():
        if (there := present.get(key(path))) is None:
            plan.send.append(path)
            continue
        earlier_path, note = noted.get(key(path), (path, Noted("", "")))
        begun, untouched = pending.get(key(path), set()), note.version == state.present[there]
        unedited = note.content == content
        if unedited and untouched and not begun and earlier_path == path:
            plan.noted[path] = note
        elif unedited and not (note.version or begun or state.first):
            plan.noted[path] = note  # It is somebody's upload, and the seed has nothing new for it.
        elif (found := content_of(there)) in begun or (found == note.content and (untouched or not unedited)):
            if found == content and earlier_path == path:
                plan.noted[path] = Noted(content, state.present[there])
            else:
                plan.delete += [there] if earlier_path != path else []
                plan.send.append(path)
        elif found == content:
            plan.noted[path] = Noted(content, "")
        elif unedited and not state.first:
            plan.kept.append(there)
            plan.noted[path] = note
        else:
            plan.conflicts.append(there)

    for name in sorted((noted.keys() | pending.keys()) & present.keys() - wanted.keys()):
        there, ours = present[name], set(pending.get(name, ()))
        if name in noted and noted[name][1].version == state.present[there]:
            ours.add(noted[name][1].content)
        (plan.delete if ours and content_of(there) in ours else plan.kept).append(there)

    # One name cannot be both a file and a folder.
    staying, sending = present.keys() - set(map(key, plan.delete)), set(map(key, plan.send))
    folders = {folder for name in sending for folder in _folders_of(name)}
    plan.conflicts += sorted(
        present[name] for name in staying if name in folders or not sending.isdisjoint(_folders_of(name))
    )
    return plan


def _folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
