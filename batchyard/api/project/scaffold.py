"""Make a new project from the examples."""

import json
from importlib import metadata
from pathlib import Path

from batchyard.errors import InputError
from batchyard.plan.names import slug
from batchyard.spec.schema import schema_files

_PROGRAM = '''\
"""Stand up the environment that the stack file describes, and submit its jobs."""

from batchyard.components.program import run

run()
'''
_PROJECT = """\
name: {name}
description: A GPU training environment on Azure Batch, and its jobs
runtime: python
stackConfigDir: stacks
"""
_IGNORED = ".batchyard/\n.venv/\n__pycache__/\ndownloads/\n"


def init_project(folder: Path, *, force: bool = False) -> list[str]:
    """Write the project's files, and return their names."""
    name = slug(folder.resolve().name, 60) or "training"
    files = {
        "Pulumi.yaml": _PROJECT.format(name=json.dumps(name)).encode(),
        "__main__.py": _PROGRAM.encode(),
        "requirements.txt": f"{_requirement()}\n".encode(),
        **_examples(),
        **{path: text.encode() for path, text in schema_files().items()},
    }
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    differing = [
        n for n, content in files.items() if (folder / n).exists() and (folder / n).read_bytes() != content
    ]
    if differing and not force:
        raise InputError(
            f"{folder} has other versions of: {', '.join(differing)}. Choose another folder, or add --force."
        )
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = _IGNORED.encode()
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return sorted(files)


def _examples() -> dict[str, bytes]:
    package = Path(__file__).resolve().parents[2]
    # A wheel has the examples in template/, and a git checkout has them at its top.
    root = package / "template" if (package / "template").is_dir() else package.parent
    paths = [*root.glob("stacks/Pulumi.*.yaml"), *root.glob("jobs/*/**/*")]
    wanted = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in wanted}


def _requirement() -> str:
    """The line that installs Batchyard from where this copy came. On PyPI the name may be somebody else's."""
    origin = json.loads(metadata.distribution("batchyard").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"batchyard @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"batchyard @ {origin['url']}" if origin else "# Add Batchyard here, as: batchyard @ git+URL"
