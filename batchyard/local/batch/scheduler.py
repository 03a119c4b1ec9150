"""Put ready tasks on free nodes, whenever either may have appeared."""

from .attempt import RunningAttempt
from .model import Account, Job, Need, Node, Pool
from .preparation import barred


async def keep_scheduling(account: Account) -> None:
    while True:
        await account.wakeup.wait()
        account.wakeup.clear()
        for pool in account.pools.values():
            _fill(pool)


def _fill(pool: Pool) -> None:
    free = [node for node in pool.nodes.values() if node.free_slots]
    if not free:
        return
    queued = (job for job in pool.account.active_jobs(pool) if job.ready)
    for job in sorted(queued, key=lambda job: -job.doc["priority"]):
        for need, tasks in list(job.ready.items()):
            while tasks and (nodes := _choose(pool, free, job, need)):
                RunningAttempt(next(iter(tasks.values())), nodes)
                free = [node for node in free if node.free_slots]
        if not free:
            return


def _choose(pool: Pool, free: list[Node], job: Job, need: Need) -> list[Node] | None:
    if need.multi_instance and not (pool.inter_node and pool.slots == 1):
        return None  # As on Azure, the task stays active for ever and nothing says why.
    fitting = [node for node in free if node.free_slots >= need.slots and not barred(job, node)]
    if len(fitting) < need.nodes:
        return None
    pack = pool.definition.get("taskSchedulingPolicy", {}).get("nodeFillType") == "Pack"
    return sorted(fitting, key=lambda node: node.used_slots, reverse=pack)[: need.nodes]
