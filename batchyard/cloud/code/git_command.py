"""Run git in a folder, whatever repository the environment names."""

import os
import subprocess
from pathlib import Path

from batchyard.errors import BatchyardError

# Git sets these for its hooks. They would point every command here at the hook's repository.
_REDIRECTING = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE", "GIT_CONFIG"),
}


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
