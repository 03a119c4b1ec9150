"""Run a job's commands on the node itself."""

import os
import shutil
from pathlib import Path

from .machine import Machine, User, open_way_to
from .process import Launch
from .python_env import Interpreter

# Azure's HPC image adds this folder, which holds nvcc, to the PATH of login shells only.
CUDA_PROGRAMS = Path("/usr/local/cuda/bin")


class Host:
    """Starts commands directly on the node. `Container` has the same interface, for jobs with an image."""

    def __init__(self, machine: Machine, gpus: list[str], as_root: bool) -> None:
        self.owner: User | None = None if as_root else machine.user
        self.shell = [shutil.which("bash") or "/bin/bash", "-eo", "pipefail", "-c"]
        self.environments = machine.folder("environments/host")
        self._env = {
            name: value for name, value in os.environ.items() if not name.startswith("BATCHYARD_NODE_")
        }
        self._env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        if CUDA_PROGRAMS.is_dir():
            self._env["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), str(CUDA_PROGRAMS)]))
        if self.owner:
            self._env |= {"HOME": self.owner.home, "USER": self.owner.name, "LOGNAME": self.owner.name}
            open_way_to(machine.mounts)

    def interpreter(self) -> Interpreter:
        return Interpreter.of_host()

    def launch(self, argv: list[str], env: dict[str, str], paths: dict[str, list[str]], cwd: Path) -> Launch:
        """`paths` holds folders to put at the front of variables such as PATH."""
        env = self._env | env
        for name, folders in paths.items():
            env[name] = os.pathsep.join(filter(None, [*folders, env.get(name)]))
        return Launch(argv, env, cwd, self.owner)
