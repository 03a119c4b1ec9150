"""Ask this machine's Pulumi about itself, its login and the stack."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from batchyard.api.doctor.facts import Machine, Unanswered
from batchyard.api.project.deployment import pulumi_env, read_state
from batchyard.api.project.local_backend import LocalBackend
from batchyard.api.project.pulumi_cli import call_pulumi, find_pulumi
from batchyard.api.project.selection import is_local
from batchyard.errors import BatchyardError
from batchyard.spec.project import Project


def look_at_machine(project: Project, stack: str) -> Machine:
    backend, env, local = LocalBackend(project), pulumi_env(project, stack), is_local(project, stack)
    machine = Machine(None, local_shell=backend.is_active())
    if local and not backend.state.is_dir():
        machine = replace(machine, state=None)
    if find_pulumi() is None:
        return machine
    machine = replace(machine, version=_ask(project, env, "version"))
    if not local:
        if isinstance(answer := _ask(project, env, "whoami", "--json"), Unanswered):
            return replace(machine, login=answer)
        login = json.loads(answer)
        machine = replace(machine, login=login)
        if login.get("url", "").startswith("http"):
            machine = replace(machine, organization=_organization(project, env, stack) or login["user"])
    try:
        return replace(machine, state=read_state(project, stack))
    except BatchyardError as error:
        return replace(machine, state=Unanswered(" ".join(str(error).split())))


def _organization(project: Project, env: Mapping[str, str], stack: str) -> str | None:
    """The stack's organization in Pulumi Cloud, which goes into its Azure names. None for the user's own."""
    if "/" in stack:
        return stack.partition("/")[0]
    answer = _ask(project, env, "org", "get-default")
    found = re.fullmatch(r"(?:Default Org: )?(\S+)", answer) if isinstance(answer, str) else None
    return found[1] if found else None


def _ask(project: Project, env: Mapping[str, str], *arguments: str) -> str | Unanswered:
    try:
        done = call_pulumi(list(arguments), project.root, env)
    except OSError as error:
        return Unanswered(f"Pulumi cannot be started: {error}")
    if done.returncode != 0:
        return Unanswered(f"Pulumi says: {' '.join(done.stderr.split()).removeprefix('error: ')}")
    return done.stdout.strip()
