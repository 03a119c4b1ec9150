"""Keep unfinished Batch jobs within a stack's expiry when that moves."""

from datetime import UTC, datetime

from batchyard.cloud.clients import Clients
from batchyard.cloud.jobs.run_job import stack_jobs
from batchyard.cloud.parallel import each
from batchyard.cloud.services.batch_json import Json
from batchyard.plan.definition import stored_job
from batchyard.plan.names import RunId

_NO_LIMIT = "P10675199DT2H48M5.4775807S"


def recap_jobs(clients: Clients) -> None:
    """Each job ends at its own deadline or at the expiry, whichever is first."""
    each(lambda pair: _recap(clients, *pair), stack_jobs(clients, unfinished=True).items())


def _recap(clients: Clients, run: RunId, job: Json) -> None:
    expires, record = clients.connection.expires, clients.records.run(run)
    if expires and expires <= datetime.now(UTC):
        clients.batch.terminate_job(job["id"], "MaxWallClockTimeExpiry")
        return
    limits = [stored_job(record.definition if record else {}).deadline]
    if expires:  # Batch counts from the job's creation
        limits.append(max(1, int((expires - datetime.fromisoformat(job["creationTime"])).total_seconds())))
    limit = min(filter(None, limits), default=None)
    wall_clock = {"maxWallClockTime": f"PT{limit}S" if limit else _NO_LIMIT}
    clients.batch.update_job(job["id"], {"constraints": job.get("constraints", {}) | wall_clock})
