"""How a Batch task starts the runner, and what the runner's exit code tells Batch."""

import base64
import json
from typing import Any

from batchyard.contract.states import Code

# The runner exits with this code when no other task of the job should run. Batch then terminates the job.
END_JOB = 201

# The environment variables that give a task its run's id and its trial's params.
RUN_VARIABLE, TRIAL_VARIABLE = "BATCHYARD_RUN", "BATCHYARD_TRIAL"


class Verb(Code):
    """The runner's only argument."""

    RUN = "run"
    """Do the task. With several nodes, Batch runs this on the primary only."""
    COORDINATE = "coordinate"
    """Batch runs this first on every node of a task with several."""
    WORK = "work"
    """Do the task on a node other than the primary. `COORDINATE` starts it."""
    RELEASE = "release"
    """Clean the node up after the job."""


def encode_params(params: dict[str, Any]) -> str:
    """As base64, because Batch expands $VAR in a variable's value and documents no way to escape it."""
    return base64.b64encode(json.dumps(params, sort_keys=True, separators=(",", ":")).encode()).decode()


def decode_params(text: str) -> dict[str, Any]:
    return json.loads(base64.b64decode(text))
