"""Keep each unfinished Batch job on the pool that the stack has now.

The work to do is found by looking at the jobs, not at what an edit changed. So whichever command comes next can
finish a move that was interrupted.
"""

from batchyard.cloud.clients import Clients
from batchyard.cloud.connection import Connection
from batchyard.cloud.jobs.run_job import pool_of
from batchyard.cloud.parallel import wait_until
from batchyard.cloud.services.batch_json import ENDED, Json, metadata_of, state_of
from batchyard.plan.requests import MOVING_KEY

# Disabling a job waits for its tasks to end, and Batch gives no limit for that.
_PATIENCE = 20 * 60


def needs_moving(job: Json, connection: Connection) -> bool:
    """Whether the job is on a pool that has been replaced, or a move of it was begun and not finished."""
    pool = connection.pools.get(pool_of(job))
    if pool is None or state_of(job) in ENDED:
        return False
    return not _is_on(job, pool.id) or MOVING_KEY in metadata_of(job)


def move_job(clients: Clients, job: Json) -> None:
    """Restart the job's tasks on the pool that has its pool's name now."""
    pool_id = clients.connection.pools[pool_of(job)].id
    wait_until(
        lambda: _take_step(clients, job["id"], pool_id),
        _PATIENCE,
        f"the job {job['id']} to move to the pool {pool_id}",
    )


def _take_step(clients: Clients, job_id: str, pool_id: str) -> bool:
    """Do what the job's state calls for next, and return whether the move is over."""
    batch = clients.batch
    if (job := batch.job(job_id)) is None or state_of(job) in ENDED:
        return True
    state, arrived, metadata = state_of(job), _is_on(job, pool_id), metadata_of(job)
    if arrived and state == "active":
        if metadata.pop(MOVING_KEY, None):
            batch.set_metadata(job_id, metadata)
        return True
    # The mark tells a job that we disabled from one that somebody paused by hand.
    if not arrived and metadata.get(MOVING_KEY) != pool_id:
        batch.set_metadata(job_id, metadata | {MOVING_KEY: pool_id})
    if state == "active":
        batch.disable_job(job_id)
    elif state == "disabled":
        if not arrived:  # Batch changes a job's pool only while the job is disabled.
            batch.update_job(job_id, {"poolInfo": {"poolId": pool_id}})
        batch.enable_job(job_id)
    return False


def _is_on(job: Json, pool_id: str) -> bool:
    return job["poolInfo"]["poolId"].lower() == pool_id.lower()
