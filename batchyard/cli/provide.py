"""The `local provide` command."""

from typing import Annotated, Literal

import typer

from batchyard.cli.options import AsJson, UnusedStack
from batchyard.cli.output import print_json, print_table
from batchyard.errors import InputError

Kind = Literal["batch-account", "resource-group", "blob", "share", "registry", "subnet", "secret"]


def provide(
    kind: Annotated[Kind, typer.Argument(help="What to make.")],
    name: Annotated[str, typer.Argument(help="Its name.")],
    location: Annotated[str, typer.Option(help="The region, which must be the stack's.")] = "westus2",
    cores: Annotated[int | None, typer.Option(min=0, help="A Batch account's core quota.")] = None,
    family: Annotated[str | None, typer.Option(help="The one VM family that has dedicated cores.")] = None,
    pools: Annotated[int | None, typer.Option(min=0, help="A Batch account's pool quota.")] = None,
    stack: UnusedStack = None,
    as_json: AsJson = False,
) -> None:
    """Make a resource that no stack owns, to rehearse `existing`, and print its id.

    Example: batchyard local provide batch-account gpus --cores 24
    """
    from batchyard.api.project.local_backend import LocalBackend
    from batchyard.spec.project import Project

    quota = {"cores": cores, "family": family, "pools": pools}
    if kind != "batch-account" and (given := [key for key, value in quota.items() if value is not None]):
        raise InputError(f"--{given[0]} is for a batch-account only.")
    made = LocalBackend(Project.find()).cloud.provide(kind, name, location=location, **quota)
    print_json(made) if as_json else print_table(["", ""], list(made.items()))
