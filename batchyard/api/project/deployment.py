"""Find a deployed stack's connection in Pulumi's state."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from batchyard.api.project.local_backend import LocalBackend
from batchyard.api.project.pulumi_cli import call_pulumi
from batchyard.api.project.selection import is_local
from batchyard.cloud.clients import Clients
from batchyard.cloud.connection import Connection
from batchyard.cloud.parallel import in_background
from batchyard.errors import BatchyardError, InputError
from batchyard.spec.document import decode
from batchyard.spec.project import Project

_TYPE = "pulumi-python:dynamic/batchyard:"


@dataclass(frozen=True)
class Deployment:
    connection: Connection
    declared_runs: list[str]


def read_deployment(project: Project, stack: str) -> Deployment:
    """Read the stack's exported state. Its outputs would need a passphrase, and an `up` that succeeded."""
    backend, local = LocalBackend(project), is_local(project, stack)
    if local:
        backend.check_platform()
    env = os.environ | backend.settings() if local else backend.without(os.environ)
    remedy = f"Run `batchyard demo --stack {stack}`." if local else f"Run `pulumi up --stack {stack}`."
    not_deployed = BatchyardError(f"the stack '{stack}' is not deployed. {remedy}")
    if local and not backend.state.is_dir():
        raise not_deployed
    if "/" not in stack:
        project.stack_file(stack)  # This refuses a mistyped name, with a suggestion, before Pulumi runs.
    export = in_background(lambda: call_pulumi(["stack", "export", "--stack", stack], project.root, env))
    _import_clients()
    if (done := export.result()).returncode != 0:
        if "no stack named" in done.stderr:
            raise not_deployed
        raise BatchyardError(f"Pulumi could not read the stack '{stack}': {done.stderr.strip()}")
    resources = [r for r in json.loads(done.stdout)["deployment"].get("resources", []) if not r.get("delete")]
    connections = [r["outputs"]["connection"] for r in resources if r["type"] == _TYPE + "Runs"]
    if not connections:
        raise not_deployed
    if len(connections) > 1:
        raise InputError(
            f"the stack '{stack}' has several environments. Give one's connection file as --stack."
        )
    return Deployment(
        Connection.parse(connections[0]), [r["id"] for r in resources if r["type"] == _TYPE + "Job"]
    )


def _import_clients() -> None:
    """Import the Azure SDKs while Pulumi runs. Nearly every command needs them next, and they load slowly."""
    for name in ("share", "batch"):
        import_module(f"batchyard.cloud.services.{name}")


def read_connection_file(path: Path, project: Path | str | None) -> tuple[Clients, Project | None]:
    """Open the stack that the file names. The file may be old, so pools and volumes are read from the stack."""
    try:
        connection = Connection.parse(decode(path.read_bytes(), str(path)))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    found = None
    for start in [project] if project else [path.parent, None]:
        with suppress(InputError):
            found = found or Project.find(start)
    clients = Clients(connection, found)
    clients.refresh()
    return clients, found
