"""The Batch task that this runner was started for, and its part of the run's plan."""

import json
import os
import re
import time
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.facts import StackFacts
from batchyard.contract.launch import RUN_VARIABLE, TRIAL_VARIABLE, decode_params
from batchyard.contract.plan import Plan

from .errors import Ended
from .files import read_json
from .machine import Machine

_NOTICE_SECONDS = 60


class Task:
    def __init__(self, machine: Machine) -> None:
        self.run, self.id = os.environ[RUN_VARIABLE], os.environ["AZ_BATCH_TASK_ID"]
        self.run_folder = machine.locate(f"{paths.RUNS_SHARE}/{paths.run_folder(self.run)}")
        self.folder = self.run_folder / paths.task_folder(self.id)
        if (stored := read_json(self.run_folder / paths.PLAN)) is None:
            raise Ended(f"the record of {self.run} is gone")
        self.plan = Plan.from_json(stored)
        self.sweep, self.step = self.plan.sweep, self.plan.step_of(self.id)
        self.params = self.step.params | (decode_params(os.environ[TRIAL_VARIABLE]) if self.sweep else {})
        self._expires: float | None = None
        self._next_read = 0.0

    @property
    def is_cancelled(self) -> bool:
        return (self.run_folder / paths.CANCEL).exists()

    def is_overdue(self) -> bool:
        """Whether the run's deadline or the stack's expiry is near. The expiry can be changed, so it is reread."""
        if time.monotonic() >= self._next_read:
            self._next_read = time.monotonic() + 20
            stack = StackFacts.from_json(read_json(self.run_folder.parents[1] / paths.CONNECTION) or {})
            self._expires = stack.expires.timestamp() if stack.expires else None
        moments = [self.plan.stop_at, self._expires and self._expires - _NOTICE_SECONDS]
        return any(moment and time.time() >= moment for moment in moments)

    def attempt_folder(self, attempt: int) -> Path:
        return self.run_folder / paths.attempt_folder(self.id, attempt)

    def param_variables(self) -> dict[str, str]:
        return {
            variable("PARAM", name): json.dumps(value) if isinstance(value, bool) else str(value)
            for name, value in self.params.items()
        }


def variable(kind: str, name: str) -> str:
    return f"BATCHYARD_{kind}_{re.sub('[^A-Z0-9]', '_', name.upper())}"
