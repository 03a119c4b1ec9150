"""What selftest saw. `trying.py` fills these in, and `judges.py` reads them."""

from dataclasses import dataclass, field

from batchyard.api.selftest.plan import Job, Target
from batchyard.api.selftest.probe import Facts
from batchyard.api.views import Diagnosis
from batchyard.contract.states import Cause, State


@dataclass
class Outcome:
    """How one job ended."""

    state: State = State.SUCCEEDED
    ranks: list[Facts] = field(default_factory=lambda: [{}])
    """What each rank reported in its log."""
    calls: Facts = field(default_factory=dict)
    """What this machine found by calling Azure about the job."""
    reason: str | None = None
    cause: Cause | None = None
    tasks: dict[str, int] = field(default_factory=dict)
    """Counts by state."""
    disturbed: bool = False
    """Whether it lost its node, was cancelled or met the stack's expiry, so that what it shows means nothing."""


@dataclass
class Seen:
    """All that was seen of one pool."""

    target: Target
    outcomes: dict[Job, Outcome] = field(default_factory=dict)
    calls: Facts = field(default_factory=dict)
    """The results of the checks that need no node."""
    obstacle: Diagnosis | None = None
    """Why the remaining jobs did not run."""
    began_empty: bool = True
    highest_target: int = 0
    """The most nodes that the pool asked for, up to the start of the first job."""
    waited: float = 0
    """Seconds for which the first job was queued."""
    others_before: bool = False
    """Whether other runs used the pool before the first job started."""
    others_after: bool = False
    """Whether other runs used it later."""
    nodes_left: int | None = None
    """The nodes that the pool had, or wanted, at the last look after the jobs."""
    idle_for: float = 0
    """Seconds from the end of the jobs to that look."""
