"""Keep each pool's scaling as the stack wants it.

The work to do is found by comparing the live pools with the stack, not from what an edit changed. So the next
`pulumi up` finishes one that was interrupted, and undoes a change made by hand.
"""

from collections.abc import Mapping
from datetime import datetime

from azure.core.exceptions import AzureError

from batchyard.cloud.clients import Clients
from batchyard.cloud.parallel import each, wait_until
from batchyard.cloud.records.models import now
from batchyard.cloud.services.azure_errors import lacks_role
from batchyard.cloud.services.batch import Batch
from batchyard.cloud.services.batch_json import Json, allocation_of, node_counts, state_of, time_of
from batchyard.errors import BatchyardError
from batchyard.plan.autoscale import EVALUATION_INTERVAL, RESIZE_TIMEOUT, Scaling
from batchyard.spec.fields import format_duration
from batchyard.spec.stack_checks import SCALING_INTERVAL

_PATIENCE = 20 * 60
_STALLED_AFTER = 3 * SCALING_INTERVAL


def stall_of(pool: Json, moment: datetime) -> str | None:
    """How Batch has stopped scaling a pool that has a formula, as it can after a quota error."""
    if not pool.get("enableAutoScale") or allocation_of(pool) != "steady":
        return None
    # A resize holds up evaluations, so time counts from the end of the last one.
    settled = time_of(pool.get("allocationStateTransitionTime"))
    if settled and (moment - settled).total_seconds() < _STALLED_AFTER:
        return None
    evaluated = time_of(pool.get("autoScaleRun", {}).get("timestamp"))
    if evaluated and (age := (moment - evaluated).total_seconds()) >= _STALLED_AFTER:
        return f"Batch has not evaluated its autoscale formula for {format_duration(age)}"
    if (surplus := sum(node_counts(pool, "current")) - sum(node_counts(pool, "target"))) > 0:
        return f"Batch keeps {surplus} billed node(s) above its target"
    return None


def drift_of(pool: Json, wanted: Scaling, moment: datetime) -> str | None:
    """Why the pool's scaling must be sent again, if it must."""
    if state_of(pool) == "deleting":
        return None
    if wanted.formula is not None:
        formula = pool.get("autoScaleFormula", "") if pool.get("enableAutoScale") else ""
        interval = pool.get("autoScaleEvaluationInterval")
        if formula.split() != wanted.formula.split() or interval != EVALUATION_INTERVAL:
            return "its autoscale formula is not the stack's"
        if pool.get("autoScaleRun", {}).get("error"):
            return "its autoscale formula failed when it last ran"
        return stall_of(pool, moment)
    targets = (wanted.dedicated, wanted.spot)
    if pool.get("enableAutoScale") or node_counts(pool, "target") != targets:
        return "its size is not the stack's"
    # Batch does not repeat a resize that failed or was stopped.
    current = node_counts(pool, "current")
    ended_short = current != targets and (pool.get("resizeErrors") or sum(current) > sum(targets))
    return "its last resize did not finish" if ended_short and allocation_of(pool) != "resizing" else None


def drifted_pools(clients: Clients, wanted: Mapping[str, Scaling]) -> dict[str, str]:
    """The ids of those pools in `wanted` that are not scaled so, each with the reason. It takes one request."""
    if not wanted:
        return {}
    live = {pool["id"].lower(): pool for pool in clients.batch.pools(clients.connection.endpoints.prefix)}
    return {
        pool_id: reason
        for pool_id, scaling in wanted.items()
        if (pool := live.get(pool_id.lower())) and (reason := drift_of(pool, scaling, now()))
    }


def rescale_pools(clients: Clients, wanted: Mapping[str, Scaling]) -> None:
    def rescale(pool_id: str) -> None:
        try:
            wait_until(
                lambda: _take_step(clients.batch, pool_id, wanted[pool_id]),
                _PATIENCE,
                f"the pool {pool_id} to take its new scaling, which is not in force yet",
            )
        except AzureError as error:
            if not lacks_role(error):
                raise
            raise BatchyardError(
                f"the pool {pool_id} keeps its old size limits and expiry, because you may not scale it. Get the "
                "role 'Azure Batch Data Contributor' on the Batch account, and run `pulumi up` again."
            ) from None

    each(rescale, drifted_pools(clients, wanted))


def _take_step(batch: Batch, pool_id: str, wanted: Scaling) -> bool:
    """Do what the pool's state calls for next, and return whether it has its scaling."""
    pool = batch.pool(pool_id)
    if pool is None or drift_of(pool, wanted, now()) is None:
        return True
    if allocation_of(pool) != "steady":
        # Batch takes no scaling during a resize. Waiting would not do: a shrink lasts as long as the tasks.
        if allocation_of(pool) == "resizing":
            batch.scale_pool(pool_id, "stopresize")
        return False
    if wanted.formula is not None:
        body = {"autoScaleFormula": wanted.formula, "autoScaleEvaluationInterval": EVALUATION_INTERVAL}
        return batch.scale_pool(pool_id, "enableautoscale", body)
    if pool.get("enableAutoScale"):
        batch.scale_pool(pool_id, "disableautoscale")
        return False
    size = {
        "targetDedicatedNodes": wanted.dedicated,
        "targetLowPriorityNodes": wanted.spot,
        "resizeTimeout": RESIZE_TIMEOUT,
        # A node that is removed finishes its tasks first. Batch's default would kill them.
        "nodeDeallocationOption": "taskcompletion",
    }
    return batch.scale_pool(pool_id, "resize", size)
