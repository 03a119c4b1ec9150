"""Say why a run waits, or why it ended as it did: the cause, the evidence and the next step."""

import re
from collections.abc import Callable
from datetime import timedelta

from batchyard.api.machines import PoolState
from batchyard.api.views import Diagnosis
from batchyard.cloud.records import AttemptRecord, RunRecord
from batchyard.cloud.status import DEADLINE, DISABLED, EXPIRED, MOVING, UNSUBMITTED, Status
from batchyard.plan.definition import stored_job
from batchyard.spec.sizes import find_size
from batchyard.spec.stack_checks import SCALING_INTERVAL

_CAUSES = {
    "image": ("image_pull", "Check the image's name and tag, and that the pool may pull from its registry."),
    "setup": ("setup_failed", "Read `batchyard logs {run} --setup`, and mend the requirements or `setup`."),
    "time": (
        "time_limit",
        "Raise the job's max_duration. `batchyard submit {job} --resume {run}` goes on from its outputs.",
    ),
    "memory": ("out_of_memory", "Use a smaller batch, fewer loader workers or a larger vm_size."),
    "disk": (
        "disk_full",
        "Raise the pool's disk_gb or the share's size_gb, or write less; use $BATCHYARD_SCRATCH.",
    ),
    "gpu": ("gpu_missing", "Use an os_image whose driver suits the size, or pin its version."),
    "mount": ("mount_failed", "Check the pool's mounts, and that the volume still exists."),
    "input": ("input_missing", "Put the data back, or correct the input's path."),
    "output": (
        "output_taken",
        "Submit it again, which gives it another id; or give the output another path.",
    ),
    "sigpipe": (
        "broken_pipe",
        "A reader such as `head` ended before its writer. If that is meant, begin with `set +o pipefail`.",
    ),
    "lost": ("runner_killed", "Check the node for lack of memory, then submit again."),
    None: ("command_failed", "Read `batchyard logs {run}`."),
}
_HELD_UP = {
    UNSUBMITTED: (
        "submission_unfinished",
        "Repeat the `pulumi up` or `batchyard submit`. If it is no longer wanted, run `batchyard cancel {run}`.",
    ),
    MOVING: ("move_unfinished", "Unless a `pulumi up` is under way, run one: it finishes the move."),
    DISABLED: ("job_disabled", "Enable the job in the Azure portal, or run `batchyard cancel {run}`."),
}
_IN_THE_LOG = {
    "memory": re.compile(r"out of memory|OutOfMemoryError|MemoryError|Cannot allocate memory|OOM when", re.I),
    "disk": re.compile(r"No space left on device|Disk quota exceeded", re.I),
}


def why_waiting(pool: PoolState | None, nodes_needed: int) -> Diagnosis:
    """Why a queued task has no node. `pool` is None if the stack has none of that name any more."""
    if pool is None:
        step = "Put the pool back and run `pulumi up`, or run `batchyard cancel {run}`."
        return Diagnosis("pool_missing", "its pool is no longer in the stack", [], step)
    info, name = pool.info, f"pool '{pool.info.name}'"
    sizes = f"{name} has {len(pool.nodes)} node(s) of a target of {info.target_nodes} and a maximum of {info.max_nodes}"
    if info.allocation_state == "missing":
        return Diagnosis("pool_missing", f"{name} is gone", [], "Run `pulumi refresh` and `pulumi up`.")
    if trouble := _broken_nodes(pool) or _failed_growth(pool, sizes):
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


def diagnose(
    record: RunRecord, status: Status, pool: Callable[[], PoolState | None], tail: Callable[[], str]
) -> Diagnosis:
    attempts = [attempt for task in status.records.values() for attempt in task.attempts]
    history = [
        f"attempt {n} lost its node {a.node}" for n, a in enumerate(attempts, 1) if a.state == "interrupted"
    ]
    if status.state == "failed":
        found = _why_failed(record, status, attempts[-1] if attempts else None, tail())
    elif status.state in ("queued", "running"):
        found = _why_unfinished(record, status, pool, bool(history))
    else:
        step = f"`batchyard download {record.id}` fetches its outputs."
        found = Diagnosis(status.state, status.reason or f"it {status.state}", [], step)
    step = found.next_step.replace("{run}", record.id).replace("{job}", record.job)
    return Diagnosis(found.cause, found.summary, [*found.evidence, *history], step)


def nodes_needed(record: RunRecord) -> int:
    return max(step.node_count for step in stored_job(record.definition).all_steps.values())


def _why_unfinished(
    record: RunRecord, status: Status, pool: Callable[[], PoolState | None], restarted: bool
) -> Diagnosis:
    running = [task for task, state in status.tasks.items() if state == "running"]
    queued = [task for task, state in status.tasks.items() if state == "queued"]
    if status.reason in _HELD_UP:
        cause, step = _HELD_UP[status.reason]
        return Diagnosis(cause, status.reason, [], step)
    if not running:
        return why_waiting(pool(), nodes_needed(record))
    if queued and not record.trials:
        steps = stored_job(record.definition).all_steps
        waits = {
            name: [p for p in steps[name].parents() if status.tasks[p] != "succeeded"] for name in queued
        }
        if evidence := [
            f"{name} waits for {', '.join(parents)}" for name, parents in waits.items() if parents
        ]:
            step = f"Wait, or follow it: `batchyard logs {{run}} --task {running[0]} -f`."
            return Diagnosis("waiting_on_step", f"waiting on the step {', '.join(running)}", evidence, step)
    state = pool() if queued else None
    if state and (trouble := _broken_nodes(state) or _failed_growth(state, f"{len(queued)} task(s) wait")):
        return trouble
    if restarted:
        step = "Nothing to do if the job resumes from a checkpoint in its outputs. To avoid it, set `spot: false`."
        return Diagnosis("preemption", "it is running again, after losing its node", [], step)
    return Diagnosis("running", status.reason or "it is running", [], "Follow it: `batchyard logs {run} -f`.")


def _why_failed(record: RunRecord, status: Status, last: AttemptRecord | None, tail: str) -> Diagnosis:
    reason = status.reason or "it failed"
    if reason == EXPIRED:
        return Diagnosis(
            "expired", reason, [], "Move batchyard:expires and run `pulumi up`, then submit again."
        )
    if reason == DEADLINE:
        evidence = [f"its deadline is {record.definition.get('deadline', '7d')}, queueing included"]
        evidence += (
            []
            if last or status.ended
            else ["it never got a node: `batchyard status` shows the pool's errors"]
        )
        return Diagnosis(
            "time_limit", reason, evidence, "Raise the job's deadline, or mend what kept it waiting."
        )
    seen = next(
        (cause for cause, pattern in _IN_THE_LOG.items() if pattern.search(f"{reason}\n{tail}")), None
    )
    recorded = last.cause if last else None
    cause, step = _CAUSES.get(recorded if recorded == "time" else seen or recorded, _CAUSES[None])
    lines = tail.splitlines()
    evidence = [line for line in lines if seen and _IN_THE_LOG[seen].search(line)][-3:] or lines[-8:]
    return Diagnosis(cause, reason, evidence, step)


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
            step = "Check that the pool's volumes exist and that nodes can reach them, then `pulumi refresh` and `up`."
            return Diagnosis(
                "mount_failed", f"a node of pool '{name}' could not mount a volume", evidence, step
            )
        if node.state == "unusable":
            step = "Batch replaces a lost node. If it stays, check that the pool's network can reach Batch."
            return Diagnosis("node_unusable", f"a node of pool '{name}' is unusable", evidence, step)
    return None


def _failed_growth(pool: PoolState, sizes: str) -> Diagnosis | None:
    info, errors = pool.info, pool.resize_errors
    if any("quota" in error.lower() for error in errors):
        size = find_size(info.vm_size)
        which = "Spot cores" if info.spot else f"cores of {size.family if size else 'its family'}"
        need = [f"it needs {info.target_nodes * size.vcpus} {which}"] if size else []
        step = f"Ask for more {which}: in the portal, open the Batch account, then Quotas."
        return Diagnosis(
            "quota", f"the Batch account lacks quota for pool '{info.name}'", [*errors, sizes, *need], step
        )
    if errors:
        step = "Wait, as Batch keeps trying, or choose another vm_size or region."
        return Diagnosis("no_capacity", f"Azure has no {info.vm_size} to give now", [*errors, sizes], step)
    if pool.formula_error:
        step = "A lack of samples passes by itself. Otherwise `pulumi refresh` and `pulumi up` restore the formula."
        return Diagnosis(
            "formula_error", f"the autoscale formula of pool '{info.name}' fails", [pool.formula_error], step
        )
    return None
