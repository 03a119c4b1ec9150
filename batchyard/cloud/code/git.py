"""Ask git where code came from, and fetch code that a job names by its repository."""

from pathlib import Path

from batchyard.cloud.code.git_command import git_output
from batchyard.cloud.records.models import Git
from batchyard.errors import BatchyardError
from batchyard.host import is_windows


def provenance(folder: Path) -> Git | None:
    """The folder's commit, and whether it has uncommitted changes. None outside a repository."""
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
    except BatchyardError:  # A shortened commit id cannot be fetched by name, so fetch everything.
        _git(target, "fetch", "--quiet", "--tags", "origin")
        commit = ref
    try:
        commit = _git(target, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
    except BatchyardError:
        raise BatchyardError(f"{url} has no branch, tag or commit '{ref}'.") from None
    # Git for Windows writes CRLF by default, which would give the same commit another hash than on Linux.
    unix_lines = ["-c", "core.autocrlf=false", "-c", "core.eol=lf"] if is_windows() else []
    _git(target, *unix_lines, "-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", commit)
    _git(target, *unix_lines, "submodule", "update", "--quiet", "--init", "--recursive")
    return Git(commit=commit, dirty=False, url=url)


def _git(folder: Path, *arguments: str) -> str:
    return git_output(folder, *arguments).decode(errors="replace")
