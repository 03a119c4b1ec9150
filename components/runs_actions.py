"""What the `Runs` resource does when something has changed."""

import json

from azure.core.exceptions import AzureError

from batchyard.cloud.connection import Connection, PoolLink
from batchyard.cloud.jobs.expiry import recap_jobs
from batchyard.cloud.jobs.run_job import pool_of, stack_jobs
from batchyard.cloud.jobs.upkeep import (
    busy_jobs,
    needs_repair,
    repair_jobs,
    retire,
    stranded_runs,
    unless_account_is_gone,
)
from batchyard.cloud.parallel import each
from batchyard.cloud.prices.pool_history import record_pools
from batchyard.cloud.records.store import Records
from batchyard.cloud.services.azure_errors import explain
from batchyard.errors import BatchyardError
from batchyard.plan.names import RunId
from batchyard.spec.stack import RUNS_SHARE

from .dynamic import Props, clients_for, tell
from .readiness import wait_for_access


def edit_refusals(olds: Props, news: Props, removed_jobs: set[str]) -> list[str]:
    clients = clients_for(olds["connection"])
    if _moves_account(olds, news):
        busy = busy_jobs(clients, lambda *_: True)
        return [_would_stop("moving to another Batch account", run) for run in busy]
    pools = {name: PoolLink.model_validate(link).spec for name, link in json.loads(news["pools"]).items()}
    return [_would_stop(cause, run) for run, cause in stranded_runs(clients, pools, removed_jobs).items()]


def announce_restarts(connection: str, pools: set[str]) -> None:
    busy = busy_jobs(clients_for(connection), lambda _, job: pool_of(job) in pools)
    for pool in sorted(pools):
        runs = ", ".join(str(run) for run, job in busy.items() if pool_of(job) == pool)
        effect = f"These runs will restart on the new one: {runs}" if runs else "No run will restart."
        tell(f"The pool '{pool}' will be replaced. {effect}")


def has_leftovers(connection: str) -> bool:
    """Whether an interrupted command left work to finish, so that `up` must run although nothing was edited."""
    clients = clients_for(connection)
    try:
        jobs = stack_jobs(clients, unfinished=True)
        stuck = [str(run) for run, job in jobs.items() if needs_repair(clients, job)]
        if stuck:
            tell(f"An interrupted command left these runs stuck, and `up` repairs them: {', '.join(stuck)}")
            return True
        published = Records(clients.share(RUNS_SHARE, retry_total=1)).connection()
    except (AzureError, BatchyardError) as error:
        # Whoever previews may have no data role, or no route to storage.
        tell(f"Could not look for runs that an interrupted command left stuck: {explain(error)}")
        return False
    if published and published.to_json() == clients.connection.to_json():
        return False
    tell("The connection on the runs share is not the stack's, and `up` writes it again.")
    return True


def settle(props: Props, had_expiry: bool = False) -> None:
    """Publish the connection, and update the unfinished Batch jobs to match its pools and expiry."""
    clients = clients_for(props["connection"])
    wait_for_access(clients, grants_batch_role=props.get("grants_batch_role", True))
    published = clients.records.connection()
    # Publish before listing jobs. A submission makes its job and then reads this file, so if the two overlap,
    # either it sees the new pools or we see its job.
    clients.records.save_connection(clients.connection)
    record_pools(clients)
    repair_jobs(clients)
    if had_expiry or clients.connection.expires or (published and published.expires):
        recap_jobs(clients)


def follow_edit(olds: Props, news: Props) -> None:
    settle(news, had_expiry=Connection.parse(olds["connection"]).expires is not None)
    # The old Batch account may outlive the move, so the stack's jobs there must be cleaned up.
    if _moves_account(olds, news):
        retire_all(olds, "stopped by Pulumi: the stack moved to another Batch account")


def retire_all(props: Props, reason: str) -> None:
    clients = clients_for(props["connection"])
    with unless_account_is_gone(clients):
        each(lambda run: retire(clients, run, reason), stack_jobs(clients))


def _moves_account(olds: Props, news: Props) -> bool:
    return olds.get("shared_account") != news.get("shared_account")


def _would_stop(cause: str, run: RunId) -> str:
    return (
        f"{cause} would stop the unfinished run {run}. "
        f"Wait for it (`batchyard wait {run}`) or cancel it (`batchyard cancel {run}`)."
    )
