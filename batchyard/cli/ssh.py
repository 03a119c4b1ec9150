"""The `ssh` command."""

from pathlib import Path
from typing import Annotated

import typer

from batchyard.cli.options import RunName, Stack, open_workspace


def ssh(
    name: RunName,
    command: Annotated[
        list[str] | None, typer.Argument(help="Run this, after --, in place of a shell.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="A trial or step. By default, the first that runs.")
    ] = None,
    node: Annotated[
        str | None, typer.Option(help="Any node of the run's pool, from `batchyard nodes`.")
    ] = None,
    identity: Annotated[Path | None, typer.Option("--identity", "-i", help="The private key's file.")] = None,
    stack: Stack = None,
) -> None:
    """Open a shell on a run's node. The pool needs `ssh:`.

    Example: batchyard ssh train -- nvidia-smi
    """
    import shutil
    import signal
    import subprocess
    import sys

    from batchyard.api.pools.ssh import node_login
    from batchyard.errors import BatchyardError

    if not (client := shutil.which("ssh")):
        raise BatchyardError("there is no `ssh` on PATH. Install an OpenSSH client.")
    workspace = open_workspace(stack)
    # Exit in order when the terminal closes, so that the node's user is removed. Windows has SIGBREAK for SIGHUP.
    for ending in (signal.SIGBREAK if sys.platform == "win32" else signal.SIGHUP, signal.SIGTERM):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with node_login(workspace.clients, workspace.run(name), task=task, node=node) as login:
        # Nodes come and go behind one address, so a host key is remembered by the node's id.
        options = ["-o", f"HostKeyAlias={login.node}", "-o", "StrictHostKeyChecking=accept-new"]
        options += ["-p", str(login.port), "-l", login.user, *(["-i", str(identity)] if identity else [])]
        code = subprocess.run([client, *options, "--", login.host, *(command or [])], check=False).returncode
    raise typer.Exit(code)
