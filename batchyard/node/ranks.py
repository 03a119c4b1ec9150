"""Which commands a node starts, and the variables by which they find each other."""

import json
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from batchyard.contract.plan import Command, CommandOn, Framework

from .group import Group
from .task import Task, variable

# Run by the job's own Python. papermill saves the executed copy after every cell, and on failure.
_NOTEBOOK = """\
import json, logging, os, sys
import papermill
logging.basicConfig(level=logging.WARNING, format="%(message)s", stream=sys.stdout)
logging.getLogger("papermill").setLevel(logging.INFO)
source = sys.argv[1]
target = os.path.join(os.environ["BATCHYARD_OUTPUT_NOTEBOOK"], os.path.basename(source))
try:
    papermill.execute_notebook(
        source, target, json.loads(sys.argv[2]), kernel_name="python3", language="python",
        progress_bar=False, log_output=True, cwd=os.path.dirname(source) or None,
    )
except papermill.PapermillExecutionError as error:
    sys.exit(str(error))
"""


class Kind(Enum):
    """How a task's commands are spread over its nodes."""

    SINGLE = "single"
    ROLES = "roles"
    PRIMARY = "primary"
    """A custom distribution whose command runs on the primary node alone."""
    CUSTOM = Framework.CUSTOM.value
    PYTORCH = Framework.PYTORCH.value
    MPI = Framework.MPI.value
    TENSORFLOW = Framework.TENSORFLOW.value


@dataclass(frozen=True)
class Rank:
    number: int
    label: str
    command: Command | list[str]
    env: dict[str, str]


@dataclass
class Layout:
    task: Task
    group: Group
    gpus: int

    @cached_property
    def kind(self) -> Kind:
        if spread := self.task.step.distribution:
            return Kind.PRIMARY if spread.command_on == CommandOn.PRIMARY else Kind(spread.type.value)
        return Kind.ROLES if self.task.step.roles else Kind.SINGLE

    @property
    def slots(self) -> int:
        """How many processes a node runs, whether the runner starts them or the job's own launcher does."""
        asked = spread.processes_per_node if (spread := self.task.step.distribution) else None
        return asked or (1 if self.kind == Kind.TENSORFLOW else max(1, self.gpus))

    @property
    def per_node(self) -> int:
        """How many ranks a node has, each with a log of its own."""
        return self.slots if self.kind in (Kind.PYTORCH, Kind.MPI, Kind.TENSORFLOW) else 1

    @property
    def numbers(self) -> range:
        return range(self.group.rank * self.per_node, (self.group.rank + 1) * self.per_node)

    @property
    def hosts(self) -> list[str]:
        return [member["address"] for member in self.group.members]

    def variables(self, interface: str) -> dict[str, str]:
        env = {"NODES": len(self.hosts), "NODE_RANK": self.group.rank, "HOSTS": ",".join(self.hosts)}
        env |= {"MASTER_ADDR": self.hosts[0], "MASTER_PORT": self._port(0)}
        named = {f"BATCHYARD_{name}": str(value) for name, value in env.items()} | self._role_variables()
        if self.kind != Kind.SINGLE:
            named |= {"NCCL_SOCKET_IFNAME": interface, "GLOO_SOCKET_IFNAME": interface}
        return named

    def ranks(self) -> list[Rank]:
        """The commands that the runner starts on this node. An MPI job has none, because mpirun starts its ranks."""
        step, node = self.task.step, self.group.rank
        if self.kind == Kind.MPI or (self.kind == Kind.PRIMARY and node):
            return []
        if self.kind == Kind.ROLES:
            role = step.roles[node]
            assert role.command
            return [Rank(node, f"{role.name} (rank {node})", role.command, {})]
        if step.notebook:
            command = ["python", "-c", _NOTEBOOK, step.notebook, json.dumps(self.task.params)]
            return [Rank(0, "the notebook", command, {})]
        assert step.command
        alone = len(self.hosts) * self.per_node == 1
        return [
            Rank(
                number,
                "the command" if alone else f"rank {number}",
                step.command,
                self._of_rank(number, local),
            )
            for local, number in enumerate(self.numbers)
        ]

    def _port(self, node: int) -> int:
        return (self.group.members[node]["ports"] or [29500])[0]

    def _of_rank(self, number: int, local: int) -> dict[str, str]:
        world, node = len(self.hosts) * self.per_node, self.group.rank
        if self.kind == Kind.TENSORFLOW:
            workers = [
                f"{member['address']}:{port}" for member in self.group.members for port in member["ports"]
            ]
            config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": number}}
            return {"TF_CONFIG": json.dumps(config), "LOCAL_RANK": str(local)}
        if self.kind != Kind.PYTORCH:
            return {}
        env = {
            "RANK": number,
            "ROLE_RANK": number,
            "LOCAL_RANK": local,
            "GROUP_RANK": node,
            "NODE_RANK": node,
        }
        env |= {"WORLD_SIZE": world, "ROLE_WORLD_SIZE": world, "GROUP_WORLD_SIZE": len(self.hosts)}
        env |= {"LOCAL_WORLD_SIZE": self.per_node, "MASTER_ADDR": self.hosts[0], "MASTER_PORT": self._port(0)}
        env |= {"TORCHELASTIC_RUN_ID": self.task.run, "TORCHELASTIC_RESTART_COUNT": self.group.attempt - 1}
        if self.per_node > 1 and "OMP_NUM_THREADS" not in self.task.step.env:
            # torchrun does the same, since each rank would otherwise start a thread for every core.
            env["OMP_NUM_THREADS"] = 1
        return {name: str(value) for name, value in env.items()}

    def _role_variables(self) -> dict[str, str]:
        names = [role.name for role in self.task.step.roles]
        if not names:
            return {}
        node = self.group.rank
        env = {"BATCHYARD_ROLE": names[node], "BATCHYARD_ROLE_INDEX": str(node - names.index(names[node]))}
        for name in set(names):
            nodes = [number for number, other in enumerate(names) if other == name]
            env[variable("ROLE", f"{name}.host")] = self.hosts[nodes[0]]
            env[variable("ROLE", f"{name}.hosts")] = ",".join(self.hosts[number] for number in nodes)
            env[variable("ROLE", f"{name}.port")] = str(self._port(nodes[0]))
        return env
