"""Bring a pool to its target size, which is either fixed or comes from its formula."""

import asyncio
import time
from collections import Counter

from ..arm.kinds import BATCH_ACCOUNT
from ..arm.quota import cores_of, limit_of
from ..autoscale.formula import Decision, Situation, evaluate
from ..autoscale.samples import PERIOD
from ..autoscale.values import FormulaError
from ..wire import Json, iso_time, parse_duration
from .model import Pool
from .nodes import add_node, note_allocation, remove_node

# Stand-ins for a core quota, which also keep a runaway formula from swamping this machine.
_MAX_NODES = 500
_MAX_INTER_NODE = 100


def apply_scale_settings(pool: Pool) -> None:
    """Act on new scale settings at once, as Batch does."""
    if pool.auto_scale:
        _autoscale(pool, pool.auto_scale["formula"])
        return
    fixed = pool.definition.get("scaleSettings", {}).get("fixedScale", {})
    pool.doc.pop("autoScaleRun", None)
    option = fixed.get("nodeDeallocationOption", "requeue").lower()
    resize(pool, fixed.get("targetDedicatedNodes", 0), fixed.get("targetLowPriorityNodes", 0), option)


async def keep_scaling(pool: Pool) -> None:
    """Take samples and run the formula. Time is counted in ticks, so a sleeping laptop misses no sample."""
    while True:
        await asyncio.sleep(PERIOD / pool.account.machine.speed)
        pool.clock += PERIOD
        pool.samples.record(pool.clock, _metrics(pool))
        auto = pool.auto_scale
        if auto and pool.clock - pool.evaluated >= parse_duration(auto.get("evaluationInterval", "PT15M")):
            _autoscale(pool, auto["formula"])


def try_formula(pool: Pool, formula: str) -> tuple[Json, Decision | None]:
    """The `autoScaleRun` that a formula gives now, and its decision unless it failed."""
    targets = pool.doc["targetDedicatedNodes"], pool.doc["targetLowPriorityNodes"]
    run: Json = {"timestamp": iso_time()}
    try:
        if "formula-error" in pool.faults:
            raise FormulaError(
                "The formula could not be evaluated: too few samples", "InsufficientSampleData"
            )
        decision = evaluate(
            formula, Situation(pool.samples, pool.clock, time.time(), *targets, _metrics(pool))
        )
    except FormulaError as error:
        values = [{"name": "Message", "value": str(error)}]
        return {**run, "error": {"code": error.code, "message": str(error), "values": values}}, None
    return {**run, "results": decision.results}, decision


def _autoscale(pool: Pool, formula: str) -> None:
    pool.evaluated = pool.clock
    pool.doc["autoScaleRun"], decision = try_formula(pool, formula)
    pool.save()
    if decision:
        resize(pool, decision.dedicated, decision.low_priority, decision.deallocation)


def _metrics(pool: Pool) -> dict[str, float]:
    tasks: Counter[str] = Counter()
    for job in pool.account.active_jobs(pool):
        # A queued multi-instance task counts once for each node. Slots and blocked tasks do not count.
        tasks["ActiveTasks"] += sum(need.nodes * len(queue) for need, queue in job.ready.items())
        tasks["SucceededTasks"] += job.counts["succeeded"]
        tasks["FailedTasks"] += job.counts["failed"]
    # Azure does not say whether a running one counts once or for each node. Here it counts once, which
    # is the harder case for a formula.
    running = len({attempt for node in pool.nodes.values() for attempt in node.attempts})
    dedicated = sum(node.doc["isDedicated"] for node in pool.nodes.values())
    return {
        **tasks,
        "RunningTasks": running,
        "PendingTasks": tasks["ActiveTasks"] + running,
        "CurrentDedicatedNodes": dedicated,
        "CurrentLowPriorityNodes": len(pool.nodes) - dedicated,
        "PreemptedNodeCount": sum(node.state == "preempted" for node in pool.nodes.values()),
        "TaskSlotsPerNode": pool.slots,
    }


def growth_error(pool: Pool, dedicated: bool) -> Json | None:
    """The resize error that an injected fault, or the account's quota, gives in place of a new node."""
    if "quota" in pool.faults or _over_quota(pool, dedicated):
        code = "AccountVMSeriesCoreQuotaReached" if dedicated else "AccountSpotCoreQuotaReached"
        quota = "core quota for the VM series" if dedicated else "Spot core quota"
        return {"code": code, "message": f"The account has reached its {quota}."}
    if "capacity" in pool.faults:
        return {"code": "AllocationFailed", "message": "The desired number of nodes could not be allocated."}
    return None


def _over_quota(pool: Pool, dedicated: bool) -> bool:
    account = pool.account.machine.registry.named(BATCH_ACCOUNT, pool.account.name)
    if account is None or (limit := limit_of(account)) is None:
        return False
    nodes = (node for other in pool.account.pools.values() for node in other.nodes.values())
    used = sum(cores_of(node.doc["vmSize"]) for node in nodes if node.doc["isDedicated"] == dedicated)
    return used + cores_of(pool.definition["vmSize"]) > limit


def resize(pool: Pool, dedicated: int, low_priority: int, option: str) -> None:
    pool.doc.update(targetDedicatedNodes=dedicated, targetLowPriorityNodes=low_priority)
    limit = _MAX_INTER_NODE if pool.inter_node else _MAX_NODES
    errors: list[Json] = []
    moved = False
    if dedicated + low_priority > limit:
        message = f"The pool is limited to {limit} nodes."
        errors.append({"code": "AllocationFailed", "message": message})
    dedicated = min(dedicated, limit)
    for is_dedicated, target in ((True, dedicated), (False, min(low_priority, limit - dedicated))):
        staying = [n for n in pool.nodes.values() if n.doc["isDedicated"] == is_dedicated and not n.departure]
        moved |= target != len(staying)
        for _ in range(target - len(staying)):
            if error := growth_error(pool, is_dedicated):
                errors += [] if error in errors else [error]
                break
            add_node(pool, is_dedicated)
        for node in sorted(staying, key=lambda node: -node.used_slots)[target:]:
            remove_node(node, option)
    if errors:
        pool.doc["resizeErrors"] = errors
    elif moved:  # An earlier resize error stays until nodes are added or removed.
        pool.doc.pop("resizeErrors", None)
    if moved:  # A resize that failed passed through `resizing` too.
        pool.doc["allocationStateTransitionTime"] = iso_time()
    note_allocation(pool)
    pool.save()
