"""List a job's code: walk its folder, and leave out what git or .batchyardignore ignores."""

import heapq
import os
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from batchyard.cloud.code.exclusions import PLACEHOLDERS, TOOL_FILES, Unsent, warn_of_unsent, why_excluded
from batchyard.cloud.code.folders import (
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
from batchyard.spec.document import display_path
from batchyard.spec.project import JOB_FILES, PROJECT_FILES


@dataclass
class Listing:
    files: list[LocalFile] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)


def list_code(folder: Path, max_files: int, max_bytes: int) -> Listing:
    ours, gits = _inherited(folder)
    with ExitStack() as processes:
        walker = _Walker(folder, max_files, max_bytes, processes)
        real = os.path.realpath(folder)
        walker.walk(walker.entering(_Visit(str(folder), "", (real,), ours, gits)))
    warn_of_unsent(folder, walker.unsent)
    walker.listing.files.sort(key=lambda file: file.path)
    walker.listing.empty_folders.sort()
    return walker.listing


@dataclass(frozen=True)
class _Visit:
    """A folder being listed, and who decides what is ignored in it."""

    folder: str
    prefix: str
    """Its path in the snapshot."""
    reals: tuple[str, ...]
    """The real paths of the folders that lead here, ending with its own."""
    ours: Rules
    """The .batchyardignore files on the way here."""
    gits: Rules
    """The .gitignore files on the way here. We apply them ourselves where git cannot be asked."""
    repository: Repository | None = None
    asks_git: bool = False
    """False outside a repository, and in a git-ignored folder that the job names, where git ignores everything."""
    crossed: bool = False
    """Whether a link or a nested repository led here. Git does not apply the outer .gitignore files there."""


@dataclass
class _Walker:
    top: Path
    max_files: int
    max_bytes: int
    processes: ExitStack
    listing: Listing = field(default_factory=Listing)
    size: int = 0
    unsent: dict[Unsent, list[str]] = field(default_factory=lambda: defaultdict(list))
    downloaded: set[str] = field(default_factory=set)
    checks: dict[Repository, IgnoreCheck] = field(default_factory=dict)

    def entering(self, visit: _Visit) -> _Visit:
        """`visit`, with the repository that holds its folder, and whether git can say what is ignored there."""
        if (repository := Repository.holding(visit.reals[-1])) is None:
            return replace(visit, repository=None, asks_git=False)
        prefix, hidden = repository.prefix_of(visit.reals[-1]), False
        if prefix and not repository.tracked_in(prefix):
            parent, slash, name = prefix[:-1].rpartition("/")
            hidden = _ignores(self._ask(repository, parent + slash, [name]).get(name))
        return replace(visit, repository=repository, asks_git=not hidden)

    def walk(self, visit: _Visit) -> None:
        folder, repository = visit.folder, visit.repository
        visit = replace(visit, ours=visit.ours.with_file_in(folder), gits=visit.gits.with_file_in(folder))
        self.downloaded.update(visit.prefix + path for path in read_download_marker(Path(folder)))
        prefix = repository.prefix_of(visit.reals[-1]) if repository else ""
        tracked = repository.tracked_in(prefix) if repository else {}
        before, is_empty = self._count(), True
        for entries in entries_of(folder):
            is_empty = False
            wanted = [(entry, self._ours(visit, entry.name, entry.is_dir())) for entry in entries]
            wanted = [
                (entry, ours)
                for entry, ours in wanted
                if not _ignores(ours) and self._is_code(visit, entry, entry.name in tracked)
            ]
            unknown = [e.name for e, ours in wanted if e.name not in tracked or (ours and e.is_dir())]
            verdicts = self._ask(repository, prefix, unknown) if repository and visit.asks_git else {}
            for entry, ours in wanted:
                git = verdicts.get(entry.name)
                if self._passes_gitignore(visit, entry, ours, git, entry.name in tracked):
                    self._take(visit, entry, brought_back=bool(ours) and _ignores(git))
        self._note_absent(visit, tracked)
        if visit.prefix and self._count() == before and (is_empty or tracked):
            self.listing.empty_folders.append(visit.prefix)

    def _is_code(self, visit: _Visit, entry: os.DirEntry[str], tracked: bool) -> bool:
        """False for what is excluded by default. Such a file gets a warning if git tracks it."""
        name, path = entry.name, visit.prefix + entry.name
        if name in TOOL_FILES or path in JOB_FILES:
            return False
        if (reason := why_excluded(entry, path, path in self.downloaded)) is None:
            return True
        # Only a pattern with its exact name brings one back: `!data/` does not ask for the backups in data/.
        if reason is Unsent.LEFTOVER and visit.ours.ask_for(name, entry.is_dir()):
            return True
        if reason is Unsent.OUTPUTS and tracked and entry.is_dir() and visit.repository:
            inner = visit.repository.tracked_in(visit.repository.prefix_of(f"{visit.reals[-1]}/{name}"))
            tracked = not inner or not inner.keys() <= PLACEHOLDERS
        if tracked:
            self.unsent[reason].append(path)
        return False

    def _passes_gitignore(
        self, visit: _Visit, entry: os.DirEntry[str], ours: Verdict | None, git: Verdict | None, tracked: bool
    ) -> bool:
        """Whether .gitignore lets the entry through.

        `ours` is the `!` pattern of a .batchyardignore that matches it, if any. That overrides a .gitignore
        in the same folder or above.
        """

        def hides(verdict: Verdict | None) -> bool:
            return verdict is not None and verdict.ignored and not (ours and ours.depth <= verdict.depth)

        is_link = entry.is_symlink()
        if tracked and (not is_link or _leads_to_tracked(entry.path)):
            return True
        if not tracked and hides(git):
            return False
        # Git takes a link for a small file, but we would send all that it leads to.
        if visit.asks_git and not visit.crossed and not (is_link and (tracked or entry.is_dir())):
            return True
        if not hides(visit.gits.verdict(entry.name, entry.is_dir(), visit.prefix.count("/"))):
            return True
        if tracked or (visit.asks_git and not is_link):
            self.unsent[Unsent.PATTERN].append(visit.prefix + entry.name)
        return False

    def _take(self, visit: _Visit, entry: os.DirEntry[str], brought_back: bool) -> None:
        name = entry.name
        if entry.is_dir():
            inner = replace(
                visit,
                folder=entry.path,
                prefix=f"{visit.prefix}{name}/",
                reals=(*visit.reals, real_path(entry.path, visit.reals)),
                ours=visit.ours.inside(name),
                gits=visit.gits.inside(name),
                asks_git=visit.asks_git and not brought_back,
            )
            # The real path also shows a Windows junction, which is_symlink() does not count as a link.
            crosses = Path(inner.reals[-1]) != Path(visit.reals[-1], name) or is_repository(entry.path)
            self.walk(self.entering(replace(inner, crossed=True)) if crosses else inner)
        elif file := describe_file(entry.path, visit.prefix + name):
            self.listing.files.append(file)
            self.size += file.size
            if self.size > self.max_bytes or len(self.listing.files) > self.max_files:
                raise self._too_much()

    def _note_absent(self, visit: _Visit, tracked: dict[str, Tracked]) -> None:
        """Note what a sparse checkout or an empty submodule lacks. A file that the user deleted needs no warning."""
        for name, kind in tracked.items():
            if kind is Tracked.PRESENT or name in TOOL_FILES or _ignores(self._ours(visit, name, True)):
                continue
            path = Path(visit.folder, name)
            if kind is Tracked.SPARSE and not os.path.lexists(path):
                self.unsent[Unsent.SPARSE].append(visit.prefix + name)
            elif kind is Tracked.SUBMODULE and path.is_dir() and not any(path.iterdir()):
                self.unsent[Unsent.SUBMODULE].append(visit.prefix + name)

    def _ours(self, visit: _Visit, name: str, is_folder: bool) -> Verdict | None:
        return visit.ours.verdict(name, is_folder, visit.prefix.count("/")) if visit.ours.files else None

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


def _leads_to_tracked(link: str) -> bool:
    target = Path(os.path.realpath(link))
    repository = Repository.holding(str(target.parent))
    return repository is not None and repository.tracks(repository.path_of(str(target)))
