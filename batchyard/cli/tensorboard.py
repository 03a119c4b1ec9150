"""The `tensorboard` command."""

import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from batchyard.cli.options import RUN_HELP, Stack, open_workspace
from batchyard.cli.output import say
from batchyard.notices import warn

if TYPE_CHECKING:
    from batchyard.api.runs.tensorboard import Mirror

_PAUSE = 3


def tensorboard(
    names: Annotated[list[str], typer.Argument(metavar="RUN...", help=RUN_HELP)],
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="By default, the first free one from 6006. 0 takes any."),
    ] = None,
    stack: Stack = None,
) -> None:
    """Serve TensorBoard on this machine, over running or finished runs.

    Example: batchyard tensorboard early-stop
    """
    from batchyard.api.runs.tensorboard import Mirror, require_tensorboard, serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        require_tensorboard()
        runs = {run.id: run for run in map(open_workspace(stack).run, names)}
        mirrors = [Mirror(run) for run in runs.values()]
        say(f"TensorBoard is at {serve(mirrors, port)} (Ctrl-C ends it)")
        _follow(mirrors)


def _follow(mirrors: list["Mirror"]) -> None:
    problems: dict[str, str | None] = {}
    while True:
        started = time.monotonic()
        for mirror in mirrors:
            problem = _sync(mirror)
            if problem and problem != problems.get(mirror.run.id):
                warn(problem)
            problems[mirror.run.id] = problem
        # Outputs that take long to list are listed less often.
        time.sleep(min(60, max(_PAUSE, 2 * (time.monotonic() - started))))


def _sync(mirror: "Mirror") -> str | None:
    """What the user should know, if anything. An outage does not end a TensorBoard that is being read."""
    from batchyard.cloud.services.azure_errors import explain

    try:
        mirror.sync()
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        return f"{mirror.run.id} is not up to date, and will be tried again: {message}"
    if mirror.copies:
        return None
    yet = "" if mirror.finished else " yet"
    return f"{mirror.run.id} has no event files{yet}. A job writes them to ${{{{ outputs.tensorboard }}}}."
