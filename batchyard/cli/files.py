"""Commands that move files."""

from pathlib import Path
from typing import Annotated

import typer

from batchyard.cli.options import AsJson, Force, RunName, Stack, TaskName, open_workspace
from batchyard.cli.output import print_json, print_table, say, size_text


def ls(
    name: RunName,
    path: Annotated[str, typer.Argument(help="An output, or a path in one.")] = "",
    task: TaskName = None,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """List the files of a run's outputs.

    Example: batchyard ls ridge model
    """
    files = open_workspace(stack).run(name).files(path, task=task)
    if as_json:
        print_json(files)
    elif files:
        print_table(["PATH", "SIZE"], [[file.path, size_text(file.size)] for file in files])
    else:
        say("No files.", err=True)


def download(
    name: RunName,
    output: Annotated[str, typer.Argument(help="One output, or a path in one. By default, all.")] = "",
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, downloads/<run>.")] = None,
    task: TaskName = None,
    best: Annotated[bool, typer.Option("--best", help="Of a sweep, only the best trial's.")] = False,
    force: Force = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Fetch a run's outputs.

    Example: batchyard download ridge model --to models/
    """
    from batchyard.cli.render import show_transfer
    from batchyard.cloud.data.transfer import IncompleteDownload

    try:
        transfer = open_workspace(stack).run(name).download(output, to, task=task, best=best, force=force)
    except IncompleteDownload as error:
        print_json(vars(error.transfer) | {"failed": error.failed}) if as_json else show_transfer(
            error.transfer
        )
        raise
    print_json(transfer) if as_json else show_transfer(transfer)


def upload(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A file, or a folder for its content.")],
    destination: Annotated[str, typer.Argument(metavar="VOLUME/PATH", help="Where it goes.")],
    force: Force = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Copy a file or a folder into a volume.

    Example: batchyard upload ./cifar10 datasets/cifar10
    """
    from batchyard.cli.render import show_transfer

    transfer = open_workspace(stack).upload(source, destination, force=force)
    print_json(transfer) if as_json else show_transfer(transfer)
