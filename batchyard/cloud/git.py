"""Ask git where code came from, and fetch code that a job names by its repository."""

import os
import subprocess
from pathlib import Path

from batchyard.cloud.records import Git
from batchyard.errors import BatchyardError

# Git sets these for its hooks. They would point every command here at the hook's repository.
_REDIRECTING = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE", "GIT_CONFIG"),
}


def provenance(folder: Path) -> Git | None:
    """None outside a repository."""
    try:
        lines = _git(folder, "--no-optional-locks", "status", "--porcelain=v2", "--branch").splitlines()
    except BatchyardError:
        return None
    commit = lines[0].removeprefix("# branch.oid ")
    return Git(commit=None if commit == "(initial)" else commit, dirty=any(line[0] != "#" for line in lines))


def check_out(url: str, ref: str, target: Path) -> Git:
    _git(target, "init", "--quiet")
    _git(target, "remote", "add", "--", "origin", url)
    try:
        _git(target, "fetch", "--quiet", "--depth=1", "--", "origin", ref)
        commit = "FETCH_HEAD"
    except BatchyardError:  # a server gives no commit by its short name
        _git(target, "fetch", "--quiet", "--tags", "origin")
        commit = ref
    try:
        commit = _git(target, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
    except BatchyardError:
        raise BatchyardError(f"{url} has no branch, tag or commit '{ref}'.") from None
    _git(target, "-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", commit)
    _git(target, "submodule", "update", "--quiet", "--init", "--recursive")
    return Git(commit=commit, dirty=False, url=url)


def git_environment() -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if k not in _REDIRECTING and not k.endswith("_PATHSPECS")}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "GIT_FLUSH": "1"}


def git_output(folder: Path | str, *arguments: str) -> bytes:
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=git_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=1800,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BatchyardError(f"git could not run: {error}") from None
    if done.returncode != 0:
        raise BatchyardError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _git(folder: Path, *arguments: str) -> str:
    return git_output(folder, *arguments).decode(errors="replace")
