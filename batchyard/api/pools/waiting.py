"""Say why a pool gives a queued task no node. Nothing here calls Azure."""

from datetime import timedelta

from batchyard.api.pools.machines import PoolState
from batchyard.api.views import Diagnosis
from batchyard.spec.sizes import find_size
from batchyard.spec.stack_checks import SCALING_INTERVAL


def why_waiting(pool: PoolState | None, nodes_needed: int) -> Diagnosis:
    """Why a queued task has no node. `pool` is None if the stack has none of that name any more."""
    if pool is None:
        step = "Put the pool back and run `pulumi up`, or run `batchyard cancel {run}`."
        return Diagnosis("pool_missing", "its pool is no longer in the stack", [], step)
    info, name = pool.info, f"pool '{pool.info.name}'"
    sizes = f"{name} has {len(pool.nodes)} node(s) of a target of {info.target_nodes} and a maximum of {info.max_nodes}"
    if info.allocation_state == "missing":
        return Diagnosis("pool_missing", f"{name} is gone", [], "Run `pulumi refresh` and `pulumi up`.")
    if trouble := pool_trouble(pool, sizes):
        return trouble
    if preempted := info.nodes.get("preempted"):
        step = "Batch restarts the run when Spot capacity returns. To avoid the wait, set `spot: false`."
        return Diagnosis("preemption", f"Azure took back {preempted} Spot node(s)", [sizes], step)
    busy = [node for node in pool.nodes if node.state == "running"]
    if busy and info.max_nodes - len(busy) < nodes_needed:
        runs = sorted({run for node in busy for run in node.runs})
        evidence = [sizes, f"they are running {', '.join(runs) or 'other tasks'}"]
        return Diagnosis(
            "pool_at_maximum", f"{name} is at its maximum", evidence, "Wait, or raise its max_nodes."
        )
    evidence = [sizes, *(f"{count} node(s) {state}" for state, count in info.nodes.items())]
    if pool.evaluated_at and info.min_nodes < info.max_nodes:
        due = (pool.evaluated_at + timedelta(seconds=SCALING_INTERVAL)).astimezone()
        evidence.append(f"the next autoscale evaluation is due by {due:%H:%M:%S}")
    step = "Wait: on Azure a node takes about ten minutes from zero. min_nodes keeps one warm."
    return Diagnosis("scaling_up", f"waiting for a node: {name} is scaling up", evidence, step)


def pool_trouble(pool: PoolState, context: str) -> Diagnosis | None:
    """A problem that keeps the pool from giving nodes. `context` is added to the evidence of a failed resize."""
    return _broken_nodes(pool) or _failed_growth(pool, context)


def _broken_nodes(pool: PoolState) -> Diagnosis | None:
    name = pool.info.name
    for node in pool.nodes:
        evidence = [f"node {node.id} is {node.state}, and is billed", *node.errors]
        if node.state == "starttaskfailed":
            step = (
                f"Read `batchyard nodes --start-log {name}`, mend the pool's start_task and run `pulumi up`."
            )
            return Diagnosis("start_task_failed", f"the start task of pool '{name}' failed", evidence, step)
        if node.state == "unusable" and "mount" in " ".join(node.errors).lower():
            step = (
                "Check that the pool's volumes exist and that nodes can reach them, then `pulumi refresh` and `up`. "
                "After rotating the storage key, raise the pool's revision."
            )
            return Diagnosis(
                "mount_failed", f"a node of pool '{name}' could not mount a volume", evidence, step
            )
        if node.state == "unusable":
            step = "Batch replaces a lost node. If it stays, check that the pool's network can reach Batch."
            return Diagnosis("node_unusable", f"a node of pool '{name}' is unusable", evidence, step)
    return None


def _failed_growth(pool: PoolState, context: str) -> Diagnosis | None:
    info, errors = pool.info, pool.resize_errors
    if pool.stall:
        step = "Run `pulumi up`, which sends the formula again."
        evidence = [pool.stall, *errors, context]
        return Diagnosis("formula_error", f"autoscale is stuck in pool '{info.name}'", evidence, step)
    # A formula asks for its nodes at each evaluation. Nothing repeats the resize of a pool with a fixed size.
    retry = "Wait, as Batch keeps trying" if pool.has_formula else "Run `pulumi up` to try again"
    if any("quota" in error.lower() for error in errors):
        size = find_size(info.vm_size)
        which = "Spot cores" if info.spot else f"cores of {size.family if size else 'its family'}"
        need = [f"it needs {info.target_nodes * size.vcpus} {which}"] if size else []
        step = f"Ask for more {which}: in the portal, open the Batch account, then Quotas."
        step += "" if pool.has_formula else " Then run `pulumi up`."
        return Diagnosis(
            "quota", f"the Batch account lacks quota for pool '{info.name}'", [*errors, context, *need], step
        )
    if errors and all(error.startswith("ResizeStopped") for error in errors):
        summary = f"a resize of pool '{info.name}' was stopped"
        return Diagnosis("resize_stopped", summary, [*errors, context], f"{retry}.")
    if errors:
        step = f"{retry}, or choose another vm_size or region."
        return Diagnosis("no_capacity", f"Azure has no {info.vm_size} to give now", [*errors, context], step)
    if pool.formula_error:
        step = "A lack of samples passes by itself. Otherwise run `pulumi up`, which sends the formula again."
        return Diagnosis(
            "formula_error", f"the autoscale formula of pool '{info.name}' fails", [pool.formula_error], step
        )
    return None
