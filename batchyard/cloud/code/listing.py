"""Decide which of a folder's files are a job's code."""

import heapq
import os
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from batchyard.cloud.code.folders import (
    DOWNLOAD_MARKER,
    NEVER_SENT,
    OUR_IGNORE_FILE,
    LocalFile,
    Rules,
    Verdict,
    describe_file,
    entries_of,
    read_download_marker,
    real_path,
)
from batchyard.cloud.code.repository import IgnoreCheck, Repository, Tracked, is_repository
from batchyard.errors import InputError
from batchyard.notices import warn
from batchyard.spec.document import display_path
from batchyard.spec.project import JOB_FILES, PROJECT_FILES
from batchyard.text import some_of

# No job reads these, so they are left out without a word even when they are committed.
_TOOL_FILES = NEVER_SENT | {
    *(".hg", ".svn", ".ipynb_checkpoints", ".idea", ".vscode", ".gitignore", DOWNLOAD_MARKER),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache"),
}
_LEFTOVERS, _LEFTOVER_ENDINGS = {".cache", ".hypothesis", ".tox"}, (".pyc", ".swp", "~")
_PLACEHOLDERS = {".gitignore", ".gitkeep", ".keep"}


class _Unsent(StrEnum):
    """Why something that git does not ignore stays home, and the remedy."""

    SECRET = "Such files often hold secrets. Use `env` and `secrets`, or rename them"
    OUTPUTS = "On a node ./outputs is where results go, and starts empty. Move what the job reads"
    ENVIRONMENT = "Virtual environments do not work on another machine. Use `requirements` or `conda`"
    LEFTOVER = "They pass for caches, backups, downloads or job files. To send one, add `!ITS-NAME` to .batchyardignore"
    PATTERN = (
        "A .gitignore on the way to them matches, though git does not ignore them. "
        "To send one, add `!ITS-NAME` to a .batchyardignore beside it"
    )
    SPARSE = "The sparse checkout lacks them. Fetch them with `git sparse-checkout add`"
    SUBMODULE = "These submodules are not checked out. Run `git submodule update --init --recursive`"


@dataclass
class Listing:
    files: list[LocalFile] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)


def list_code(folder: Path, max_files: int, max_bytes: int) -> Listing:
    ours, gits = _inherited(folder)
    with ExitStack() as processes:
        walker = _Walker(folder, max_files, max_bytes, processes)
        real = os.path.realpath(folder)
        walker.walk(walker.entering(_Place(str(folder), "", (real,), ours, gits)))
    for reason, paths in walker.unsent.items():
        _warn_once(f"{display_path(folder)}: not sent to nodes: {some_of(sorted(paths))}. {reason}.", folder)
    walker.listing.files.sort(key=lambda file: file.path)
    walker.listing.empty_folders.sort()
    return walker.listing


@dataclass(frozen=True)
class _Place:
    """A folder being listed, and who decides what is ignored in it."""

    folder: str
    prefix: str
    """Its path in the snapshot."""
    reals: tuple[str, ...]
    """The real paths of the folders that lead here, ending with its own."""
    ours: Rules
    gits: Rules
    """The .gitignore files on the way here, read by us where git has no answer."""
    repository: Repository | None = None
    asks_git: bool = False
    """False outside a repository, and in an ignored folder that was asked for: git would ignore all of it."""
    crossed: bool = False
    """Whether the way here leads through a link or into an inner repository, where git forgets `gits`."""


@dataclass
class _Walker:
    top: Path
    max_files: int
    max_bytes: int
    processes: ExitStack
    listing: Listing = field(default_factory=Listing)
    size: int = 0
    unsent: dict[_Unsent, list[str]] = field(default_factory=lambda: defaultdict(list))
    downloaded: set[str] = field(default_factory=set)
    checks: dict[Repository, IgnoreCheck] = field(default_factory=dict)

    def entering(self, place: _Place) -> _Place:
        """The place with its repository looked up afresh."""
        if (repository := Repository.holding(place.reals[-1])) is None:
            return replace(place, repository=None, asks_git=False)
        prefix, hidden = repository.prefix_of(place.reals[-1]), False
        if prefix and not repository.tracked_in(prefix):
            parent, slash, name = prefix[:-1].rpartition("/")
            hidden = _ignores(self._ask(repository, parent + slash, [name]).get(name))
        return replace(place, repository=repository, asks_git=not hidden)

    def walk(self, place: _Place) -> None:
        folder, repository = place.folder, place.repository
        place = replace(place, ours=place.ours.with_file_in(folder), gits=place.gits.with_file_in(folder))
        self.downloaded.update(place.prefix + path for path in read_download_marker(Path(folder)))
        prefix = repository.prefix_of(place.reals[-1]) if repository else ""
        tracked = repository.tracked_in(prefix) if repository else {}
        before, is_empty = self._count(), True
        for entries in entries_of(folder):
            is_empty = False
            wanted = [(entry, self._ours(place, entry.name, entry.is_dir())) for entry in entries]
            wanted = [
                (entry, ours)
                for entry, ours in wanted
                if not _ignores(ours) and self._is_code(place, entry, entry.name in tracked)
            ]
            unknown = [e.name for e, ours in wanted if e.name not in tracked or (ours and e.is_dir())]
            verdicts = self._ask(repository, prefix, unknown) if repository and place.asks_git else {}
            for entry, ours in wanted:
                git = verdicts.get(entry.name)
                if self._passes_gitignore(place, entry, ours, git, entry.name in tracked):
                    self._take(place, entry, brought_back=bool(ours) and _ignores(git))
        self._note_absent(place, tracked)
        if place.prefix and self._count() == before and (is_empty or tracked):
            self.listing.empty_folders.append(place.prefix)

    def _is_code(self, place: _Place, entry: os.DirEntry[str], tracked: bool) -> bool:
        """Applies the built-in list."""
        name, path = entry.name, place.prefix + entry.name
        if name in _TOOL_FILES or path in JOB_FILES:
            return False
        if name == ".env" or (name.startswith("Pulumi.") and fnmatchcase(name, "Pulumi.*.y*ml")):
            reason = _Unsent.SECRET
        elif path == "outputs":
            reason = _Unsent.OUTPUTS
            if tracked and entry.is_dir() and place.repository:
                inner = place.repository.tracked_in(place.repository.prefix_of(f"{place.reals[-1]}/{name}"))
                tracked = not inner or not inner.keys() <= _PLACEHOLDERS
        elif name == ".venv" or (entry.is_dir() and _is_environment(entry.path)):
            reason = _Unsent.ENVIRONMENT
        elif (
            name in _LEFTOVERS
            or name.endswith(_LEFTOVER_ENDINGS)
            or path in self.downloaded
            or (name in JOB_FILES and Path(place.folder).parent.name == "jobs")
        ):
            # Only its very name brings one back: `!data/` is no request for the backups in that folder.
            if place.ours.ask_for(name, entry.is_dir()):
                return True
            reason = _Unsent.LEFTOVER
        else:
            return True
        if tracked:
            self.unsent[reason].append(path)
        return False

    def _passes_gitignore(
        self, place: _Place, entry: os.DirEntry[str], ours: Verdict | None, git: Verdict | None, tracked: bool
    ) -> bool:
        """`ours`, if any, is a `!` pattern. It undoes a .gitignore that is no nearer than itself."""

        def hides(verdict: Verdict | None) -> bool:
            return verdict is not None and verdict.ignored and not (ours and ours.depth <= verdict.depth)

        is_link = entry.is_symlink()
        if tracked and (not is_link or _leads_to_tracked(entry.path)):
            return True
        if not tracked and hides(git):
            return False
        # Git takes a link for a small file, but we would send all that it leads to.
        if place.asks_git and not place.crossed and not (is_link and (tracked or entry.is_dir())):
            return True
        if not hides(place.gits.verdict(entry.name, entry.is_dir(), place.prefix.count("/"))):
            return True
        if tracked or (place.asks_git and not is_link):
            self.unsent[_Unsent.PATTERN].append(place.prefix + entry.name)
        return False

    def _take(self, place: _Place, entry: os.DirEntry[str], brought_back: bool) -> None:
        name = entry.name
        if entry.is_dir():
            inner = replace(
                place,
                folder=entry.path,
                prefix=f"{place.prefix}{name}/",
                reals=(*place.reals, real_path(entry.path, place.reals)),
                ours=place.ours.inside(name),
                gits=place.gits.inside(name),
                asks_git=place.asks_git and not brought_back,
            )
            crosses = entry.is_symlink() or is_repository(entry.path)
            self.walk(self.entering(replace(inner, crossed=True)) if crosses else inner)
        elif file := describe_file(entry.path, place.prefix + name):
            self.listing.files.append(file)
            self.size += file.size
            if self.size > self.max_bytes or len(self.listing.files) > self.max_files:
                raise self._too_much()

    def _note_absent(self, place: _Place, tracked: dict[str, Tracked]) -> None:
        """A tracked file that the user deleted is an edit like any other, and needs no warning."""
        for name, kind in tracked.items():
            if kind is Tracked.PRESENT or name in _TOOL_FILES or _ignores(self._ours(place, name, True)):
                continue
            path = Path(place.folder, name)
            if kind is Tracked.SPARSE and not os.path.lexists(path):
                self.unsent[_Unsent.SPARSE].append(place.prefix + name)
            elif kind is Tracked.SUBMODULE and path.is_dir() and not any(path.iterdir()):
                self.unsent[_Unsent.SUBMODULE].append(place.prefix + name)

    def _ours(self, place: _Place, name: str, is_folder: bool) -> Verdict | None:
        return place.ours.verdict(name, is_folder, place.prefix.count("/")) if place.ours.files else None

    def _ask(self, repository: Repository, prefix: str, names: list[str]) -> dict[str, Verdict]:
        if not names:
            return {}
        if repository not in self.checks:
            self.checks[repository] = IgnoreCheck(repository)
            self.processes.callback(self.checks[repository].close)
        return self.checks[repository].verdicts(prefix, names)

    def _count(self) -> int:
        return len(self.listing.files) + len(self.listing.empty_folders)

    def _too_much(self) -> InputError:
        files = self.listing.files
        largest = ", ".join(
            f"{f.path} ({f.size / 2**20:,.0f} MB)" for f in heapq.nlargest(5, files, key=lambda f: f.size)
        )
        return InputError(
            f"{display_path(self.top)}: the code is at least {len(files):,} files and {self.size / 2**20:,.0f} MB; "
            f"the limit is {self.max_files:,} files and {self.max_bytes // 2**20:,} MB. Counting stopped at "
            f"{files[-1].path}. The largest: {largest}. List data in .batchyardignore and put it in a volume."
        )


def _inherited(folder: Path) -> tuple[Rules, Rules]:
    """Ignore files above `folder`, up to the repository's root, or else the project's."""
    chain = [folder, *folder.parents]
    tops = [p for p in chain if (p / ".git").exists()]
    tops += [p for p in chain if any((p / name).is_file() for name in PROJECT_FILES)]
    ours, gits = Rules(OUR_IGNORE_FILE), Rules(".gitignore")
    for parent in reversed(chain[1 : chain.index(tops[0]) + 1] if tops else []):
        lead = folder.relative_to(parent).as_posix() + "/"
        ours, gits = ours.with_file_in(parent, lead), gits.with_file_in(parent, lead)
    return ours, gits


def _ignores(verdict: Verdict | None) -> bool:
    return verdict is not None and verdict.ignored


def _is_environment(folder: str) -> bool:
    return os.path.lexists(f"{folder}/pyvenv.cfg") or os.path.lexists(f"{folder}/conda-meta")


def _leads_to_tracked(link: str) -> bool:
    target = Path(os.path.realpath(link))
    repository = Repository.holding(str(target.parent))
    return repository is not None and repository.tracks(repository.prefix_of(str(target))[:-1])


@cache
def _warn_once(message: str, _folder: Path) -> None:
    """Many jobs may share one folder."""
    warn(f"{message} If the job does not need them, list them in .batchyardignore.")
