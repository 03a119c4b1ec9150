"""Which stack a command means when it is not told."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from batchyard.errors import InputError
from batchyard.spec.project import Project
from batchyard.spec.stack_file import StackFile


def choose_stack(project: Project, stack: str | None, *, local: bool = False) -> str:
    """`stack`, or the one selected in Pulumi, or `local`. With `local`, only the local backend's choice counts."""
    if stack := stack or (None if local else os.environ.get("PULUMI_STACK")):
        return stack
    own = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    for home in [*([] if local else [own]), project.work_folder / "pulumi"]:
        if selected := _selected(project, home):
            return selected
    names = list(project.stack_files())
    if "local" in names or len(names) == 1:
        return "local" if "local" in names else names[0]
    raise InputError(
        f"no stack is selected. Add --stack with one of: {', '.join(names) or '(no stack files)'}."
    )


def is_local(project: Project, stack: str) -> bool:
    """Whether the stack's target is local. It answers even if the stack file is broken, so runs stay readable."""
    with suppress(InputError):
        return StackFile.read(project, stack).settings.get("target") == "local"
    return any((project.work_folder / "state").glob(f".pulumi/stacks/*/{stack.rpartition('/')[2]}.json"))


def _selected(project: Project, home: Path) -> str | None:
    """Read from Pulumi's workspace file, since asking the CLI would contact the backend."""
    path_hash = hashlib.sha1(os.fsencode(project.file), usedforsecurity=False).hexdigest()
    try:
        settings = json.loads(
            (home / "workspaces" / f"{project.name}-{path_hash}-workspace.json").read_bytes()
        )
    except (OSError, ValueError):
        return None
    by_backend = settings.get("stacks", {})  # newer versions keep one choice for each backend
    if len(by_backend) > 1:
        backend = os.environ.get("PULUMI_BACKEND_URL")
        with suppress(OSError, ValueError):
            backend = backend or json.loads((home / "credentials.json").read_bytes()).get("current")
        by_backend = {url: name for url, name in by_backend.items() if url == backend}
    return next(iter(by_backend.values()), settings.get("stack"))
