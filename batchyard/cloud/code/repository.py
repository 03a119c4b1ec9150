"""Ask git which files a repository tracks, and which its own rules ignore."""

import os
import subprocess
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path, PurePath

from batchyard.cloud.code.folders import Verdict
from batchyard.cloud.code.git_command import git_environment, git_output
from batchyard.errors import BatchyardError, InputError
from batchyard.spec.document import display_path

EXECUTABLE_MODE, LINK_MODE, _SUBMODULE_MODE = b"100755", b"120000", b"160000"
# Paths go to git in batches of about this size. A larger one could fill both pipes, and block git and us.
_PIPE_BYTES = 4096


class Tracked(Enum):
    PRESENT = auto()
    SUBMODULE = auto()
    SPARSE = auto()
    """A sparse checkout may leave it off the disk."""


@dataclass(frozen=True, eq=False)
class Repository:
    root: str
    ignore_case: str
    index: list[bytes]
    """The lines of `git ls-files -t --stage`, which are sorted by path."""

    @staticmethod
    def holding(real: str) -> "Repository | None":
        """The innermost repository that holds the folder. Its index is cached until it changes."""
        root = next((str(p) for p in (Path(real), *Path(real).parents) if is_repository(str(p))), None)
        if root is None:
            return None
        with _explained(root):
            index, ignore_case = _settings(root, _stamp(f"{root}/.git"))
            return _read(root, ignore_case, _stamp(index))

    def path_of(self, real: str) -> str:
        return git_path(PurePath(real), PurePath(self.root))

    def prefix_of(self, real: str) -> str:
        """What git's paths in the folder `real` start with: "a/b/", or "" at the top."""
        return f"{path}/" if (path := self.path_of(real)) else ""

    def mode_of(self, path: str) -> bytes | None:
        """The file's mode in git's index, or None if it is not tracked."""
        exact = os.fsencode(path)
        at = bisect_left(self.index, exact, key=_path)
        return next((_mode(line) for line in self.index[at : at + 1] if _path(line) == exact), None)

    def tracks(self, path: str) -> bool:
        """Whether the path is a tracked file, or a folder that holds one."""
        return bool(self.mode_of(path) or self.tracked_in(f"{path}/"))

    def tracked_in(self, prefix: str) -> dict[str, Tracked]:
        """The names in one folder that are tracked, or that hold something tracked."""
        lead, found = os.fsencode(prefix), dict[str, Tracked]()
        at = bisect_left(self.index, lead, key=_path)
        while at < len(self.index) and (path := _path(line := self.index[at])).startswith(lead):
            name, is_folder, _ = path[len(lead) :].partition(b"/")
            kind = Tracked.SUBMODULE if _mode(line) == _SUBMODULE_MODE and not is_folder else Tracked.PRESENT
            found[os.fsdecode(name)] = Tracked.SPARSE if line.startswith(b"S") else kind
            # "0" is the character after "/", so the search skips the rest of that folder.
            at = bisect_left(self.index, lead + name + b"0", at, key=_path) if is_folder else at + 1
        return found


class IgnoreCheck:
    """A running `git check-ignore` process, which is asked about the names in one folder at a time."""

    def __init__(self, repository: Repository) -> None:
        self._root = repository.root
        # The user's global ignore file is turned off, so that a whole team sends the same files.
        settings = ["-c", "core.excludesFile=", "-c", f"core.ignoreCase={repository.ignore_case}"]
        with _explained(self._root):
            self._git = subprocess.Popen(
                ["git", *settings, "check-ignore", "--no-index", "--stdin", "-z", "-v", "--non-matching"],
                cwd=self._root,
                env=git_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )

    def verdicts(self, prefix: str, names: list[str]) -> dict[str, Verdict]:
        """Git's verdict on each of the names in the folder `prefix` that a pattern matches."""
        fields: list[bytes] = []
        questions, count = b"", 0
        for number, name in enumerate(names, 1):
            questions, count = questions + os.fsencode(f"./{prefix}{name}\0"), count + 1
            if len(questions) > _PIPE_BYTES or number == len(names):
                fields += self._ask(questions, count)
                questions, count = b"", 0
        found = {}
        for name, source, pattern in zip(names, fields[0::4], fields[2::4], strict=True):
            if source:
                level = source.count(b"/") if source.endswith(b".gitignore") else -1
                found[name] = Verdict(pattern[:1] != b"!", prefix.count("/") - level)
        return found

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._git.communicate()

    def _ask(self, questions: bytes, count: int) -> list[bytes]:
        """Each answer has four fields: the pattern's file, its line, the pattern and the path."""
        assert self._git.stdin is not None and self._git.stdout is not None
        with _explained(self._root):
            self._git.stdin.write(questions)
            self._git.stdin.flush()
            answers, missing = bytearray(), 4 * count
            while missing:
                if not (more := os.read(self._git.stdout.fileno(), 1 << 16)):
                    raise BatchyardError(f"`git check-ignore` stopped with exit code {self._git.wait()}.")
                answers += more
                missing -= more.count(0)
        return bytes(answers).split(b"\0")[:-1]


def git_path(path: PurePath, root: PurePath) -> str:
    """A path in the repository `root` as git writes it, with "/" on every system."""
    return "/".join(path.relative_to(root).parts)


def is_repository(folder: str) -> bool:
    """Whether the folder has a `.git`. An empty one does not count, since git passes over it too."""
    try:
        with os.scandir(f"{folder}/.git") as entries:
            return any(entries)
    except OSError:
        return os.path.lexists(f"{folder}/.git")


@lru_cache(maxsize=64)
def _settings(root: str, _stamp_of_git: object) -> tuple[str, str]:
    """The index's path, and the repository's own `core.ignoreCase`."""
    answer = git_output(root, "rev-parse", "--show-cdup", "--is-inside-work-tree", "--git-path", "index")
    if not answer.startswith(b"\ntrue\n"):
        raise BatchyardError("git does not take this folder for the top of a working tree.")
    ignore_case = git_output(root, "config", "--local", "--type=bool", "--default=false", "core.ignoreCase")
    return str(Path(root, os.fsdecode(answer[6:-1]))), ignore_case.decode().strip()


@lru_cache(maxsize=16)
def _read(root: str, ignore_case: str, _stamp_of_index: object) -> Repository:
    lines = git_output(root, "-c", "core.fsmonitor=", "ls-files", "-z", "-t", "--stage")
    return Repository(root, ignore_case, lines.split(b"\0")[:-1])


def _stamp(path: str) -> tuple[int, ...] | None:
    with suppress(OSError):
        info = Path(path).stat()
        return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
    return None


def _mode(line: bytes) -> bytes:
    return line[2:8]


def _path(line: bytes) -> bytes:
    return line.partition(b"\t")[2]


@contextmanager
def _explained(root: str) -> Iterator[None]:
    try:
        yield
    except (BatchyardError, OSError) as error:
        raise InputError(
            f"{display_path(Path(root, '.git'))}: only git can say which of this repository's files to send. "
            f"Install git, or make `git status` work there. {error}"
        ) from None
