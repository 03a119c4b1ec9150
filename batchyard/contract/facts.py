"""What the runner learns about its pool and its stack."""

from dataclasses import dataclass
from datetime import datetime

from batchyard.contract.stored import Stored

# The pool's start task writes this file in $AZ_BATCH_NODE_SHARED_DIR.
POOL_FACTS_FILE = "batchyard-pool.json"


@dataclass
class PoolFacts(Stored):
    """The pool's nodes. None means that Batchyard does not know the VM size."""

    gpus: int | None
    slots: int
    infiniband: bool | None


@dataclass
class StackFacts(Stored):
    """The part of the published connection that the runner reads."""

    expires: datetime | None = None
