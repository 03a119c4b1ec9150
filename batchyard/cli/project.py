"""Commands that need no cloud."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from batchyard.cli.options import AsJson, Force, Stack, UnusedStack
from batchyard.cli.output import print_json, print_table, say
from batchyard.errors import InputError
from batchyard.host import is_windows
from batchyard.notices import warn


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.")],
    force: Force = False,
    stack: UnusedStack = None,
) -> None:
    """Make a new project with the examples.

    Example: batchyard init my-training
    """
    import shlex

    from batchyard.api.project.scaffold import init_project

    files = init_project(folder, force=force)
    steps = f"cd {shlex.quote(str(folder))}\n  batchyard demo"
    if is_windows():  # The demo runs on a local stack, which Windows cannot have.
        steps = f'cd "{folder}"\n  batchyard validate'
    say(f"Wrote {len(files)} files to {folder}. Next:\n  {steps}")


def validate(stack: Stack = None, as_json: AsJson = False) -> None:
    """Check a stack and every job, offline.

    Example: batchyard validate --stack demo
    """
    from batchyard.api.project.selection import choose_stack
    from batchyard.api.project.validation import check_offline
    from batchyard.spec.project import Project

    try:
        project = Project.find()
        loaded = check_offline(project, choose_stack(project, stack), every_job=True)
    except InputError as error:
        if as_json:
            print_json({"valid": False, "errors": error.problems, "warnings": []})
        raise
    if as_json:
        pools = {name: pool.model_dump(mode="json") for name, pool in loaded.spec.pools.items()}
        jobs = {job.name: job.spec.model_dump(mode="json") for job in loaded.jobs}
        result = {"valid": True, "errors": [], "warnings": loaded.warnings}
        print_json(result | {"stack": loaded.name, "pools": pools, "jobs": jobs})
        return
    for warning in loaded.warnings:
        warn(str(warning))
    declared = ", ".join(job.name for job in loaded.jobs) or "no job"
    say(
        f"The stack '{loaded.name}' and all {len(project.job_names())} job(s) are valid. It submits {declared}."
    )


def schema(
    kind: Annotated[Literal["job", "stack"], typer.Argument(help="Which kind of file.")] = "job",
    stack: UnusedStack = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Print the JSON Schema of job or stack files, for editors.

    Example: batchyard schema job > job.schema.json
    """
    from batchyard.spec.schema import job_schema, stack_schema

    print_json(job_schema() if kind == "job" else stack_schema())


def sizes(as_json: AsJson = False, stack: UnusedStack = None) -> None:
    """List the VM sizes that Batchyard knows.

    Example: batchyard sizes | grep A100
    """
    from batchyard.spec.sizes import SIZES

    if as_json:
        print_json(SIZES)
        return
    rows = [
        [
            s.name,
            s.vcpus,
            s.memory_gb,
            f"{s.gpus} x {s.gpu}" if s.gpus else "",
            "yes" * s.infiniband,
            s.family,
        ]
        for s in SIZES
    ]
    print_table(["SIZE", "VCPUS", "RAM GB", "GPUS", "INFINIBAND", "QUOTA FAMILY"], rows)
