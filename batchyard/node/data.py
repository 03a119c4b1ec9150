"""Put a task's code, inputs and outputs in place."""

import errno
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.plan import DEFAULT_OUTPUT, EACH_TRIAL, Input, InputMode, Output, fill
from batchyard.contract.states import Cause

from .blob_cache import BlobCache
from .claims import claim_folder
from .errors import Ended
from .files import copy_tree
from .machine import Machine
from .resume import EarlierRun
from .task import Task
from .unpack import unpack


@dataclass(frozen=True)
class Bind:
    """A path of the node that a container gets to see."""

    source: Path
    target: str
    read_only: bool = False


@dataclass
class Data:
    machine: Machine
    task: Task
    scratch: Path
    check: Callable[[], None]
    announce: Callable[[str], None]
    variables: dict[str, str] = field(default_factory=dict)
    binds: list[Bind] = field(default_factory=list)
    outputs: dict[str, Path] = field(default_factory=dict)

    def stage(self, is_primary: bool, held: ExitStack) -> None:
        params = self.task.param_variables()
        inputs = {name: fill(source.path, params) for name, source in self.task.step.inputs.items()}
        BlobCache(self.machine, self.task, self.check, self.announce).refresh(
            list(inputs.values()), [output.path for output in self.task.step.outputs.values()], held
        )
        for name, source in self.task.step.inputs.items():
            self._add(name, self._input(name, inputs[name], source.mode), source, read_only=True)
        for folder, owner in (self.task.plan.claims or {}).items():
            claim_folder(self.machine.locate(folder), folder, owner)
        for name, output in self.task.step.outputs.items():
            self.outputs[name] = path = self._locate_output(output.path)
            if not path.is_dir():
                path.mkdir(parents=True, exist_ok=True)
                _open_to_all([path])
            self._add(name, path, output, read_only=False)
        if is_primary:
            self._resume()

    def unpack_code(self, folder: Path) -> None:
        unpack(self.machine.locate(f"{paths.RUNS_SHARE}/{self.task.plan.code}"), folder, self.check)
        (folder / "outputs").symlink_to(self.variables[DEFAULT_OUTPUT])

    def keep_replaced_outputs(self, code: Path) -> None:
        """Copy ./outputs to the share if the command has replaced the link with a folder, as `rm -rf; mkdir` does."""
        if (folder := code / "outputs").is_dir() and not folder.is_symlink():
            copy_tree(folder, self.outputs[DEFAULT_OUTPUT], lambda: None)

    def source_of(self, path: Path) -> Path | None:
        """The node's path for one that a container sees in an input or an output."""
        binds = sorted(self.binds, key=lambda bind: -len(bind.target))
        return next(
            (b.source / path.relative_to(b.target) for b in binds if path.is_relative_to(b.target)), None
        )

    def _add(self, name: str, path: Path, entry: Input | Output, *, read_only: bool) -> None:
        self.variables[name] = entry.mount or str(path)
        self.binds.append(Bind(path, self.variables[name], read_only))

    def _input(self, name: str, volume_path: str, mode: InputMode) -> Path:
        if not (path := self.machine.locate(volume_path)).exists():
            raise Ended(f"the input {volume_path} does not exist", cause=Cause.INPUT)
        if mode != InputMode.COPY:
            return path
        self.announce(f"copying {volume_path} to the node")
        target = self.scratch / "inputs" / name / path.name
        target.parent.mkdir(parents=True)
        try:
            copy_tree(path, target, self.check) if path.is_dir() else shutil.copyfile(path, target)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise Ended(f"{volume_path} does not fit on the node's disk", cause=Cause.DISK) from None
        return target

    def _locate_output(self, volume_path: str) -> Path:
        head, each_trial, rest = volume_path.rpartition(EACH_TRIAL)
        return self.machine.locate(f"{head}/{self.task.id}" if each_trial and not rest else volume_path)

    def _resume(self) -> None:
        """Copy an earlier run's outputs in, once. A retry must keep what this run has written since."""
        earlier = {name: output.resume for name, output in self.task.step.outputs.items() if output.resume}
        if not earlier or (done := self.task.folder / paths.RESUMED).exists():
            return
        self.announce("copying the outputs to resume from")
        run = EarlierRun(self.machine, self.task, earlier.values())
        run.require_record()
        try:
            for name, volume_path in earlier.items():
                run.require_output(name, volume_path, source := self._locate_output(volume_path))
                if source.is_dir():
                    copy_tree(source, self.outputs[name], self.check)
                    _open_to_all(self.outputs[name].rglob("*"))
        finally:
            # The earlier run may have been deleted during the copy.
            run.require_record()
        done.open("a").close()


def _open_to_all(entries: Iterable[Path]) -> None:
    """Let the job's user write to what the runner created as root. This matters on NFS, which enforces modes."""
    for path in entries:
        with suppress(OSError):
            path.chmod(0o777 if path.is_dir() else 0o666)
