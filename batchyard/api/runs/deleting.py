"""Erase runs, without taking outputs from a run that needs them or from another stack."""

from collections.abc import Sequence
from itertools import takewhile

from batchyard.cloud.clients import Clients
from batchyard.cloud.data.claims import Claims
from batchyard.cloud.jobs.observer import status_of_run
from batchyard.cloud.jobs.run_job import RunJob
from batchyard.cloud.parallel import each
from batchyard.cloud.records.models import RunRecord
from batchyard.contract.states import FINAL
from batchyard.errors import InputError
from batchyard.notices import warn
from batchyard.plan.definition import stored_job
from batchyard.plan.names import RunId
from batchyard.plan.run import own_folders
from batchyard.spec.volume_path import split_volume_path, tidy_volume_path


def users_of(clients: Clients, doomed: Sequence[RunRecord]) -> dict[str, list[str]]:
    """For each of these runs, the other runs that use its outputs. Refuses if one of those is unfinished."""
    records, ids = clients.records, {record.id for record in doomed}
    unseen = set(ids)

    def may_be_newer(run: RunId) -> bool:
        unseen.discard(str(run))
        return bool(unseen)

    # A run can only use older ones, so the history is read down to the oldest that is to go.
    newer = [run for run in takewhile(may_be_newer, records.newest_first()) if str(run) not in ids]
    users: dict[str, list[str]] = {}
    unfinished = []
    for run, record in zip(newer, each(records.run, newer), strict=True):
        if record and (sources := [source.id for source in doomed if uses(record, source)]):
            for source in sources:
                users.setdefault(source, []).append(record.id)
            if status_of_run(clients, run, record).state not in FINAL:
                unfinished += [
                    f"the unfinished run {run} uses the outputs of {source}. Wait for it "
                    f"(`batchyard wait {run}`), cancel it, or delete it too. Nothing was deleted."
                    for source in sources
                ]
    if unfinished:
        raise InputError(*unfinished)
    return users


def uses(reader: RunRecord, source: RunRecord) -> bool:
    """Whether `reader` resumes `source`, or has an input in one of the folders that would go with it."""
    if reader.resumed_from == source.id:
        return True
    steps = stored_job(reader.definition).all_steps.values()
    # A path that a sweep varies is only in the definition.
    written = [item.path or "" for step in steps for item in step.inputs.values()]
    return any(f"/{source.job}/{source.id}/" in f"{path}/" for path in [*reader.inputs.values(), *written])


def erase(clients: Clients, run: RunId, record: RunRecord) -> None:
    """Stop the run, and remove its outputs and then its record. An interrupted call can be repeated."""
    RunJob(clients, run).delete()
    job, claims = stored_job(record.definition), Claims(clients)
    outputs = [output for step in job.all_steps.values() for output in step.outputs.values()]
    shared = [f"{tidy_volume_path(output.path)}/" for output in outputs if output.shared and output.path]
    for folder in own_folders(run, record.outputs):
        if reason := _reason_to_keep(clients, claims, folder, shared):
            warn(f"{folder} is not erased: {reason}.")
            continue
        volume, path = split_volume_path(folder)
        clients.volume(volume).delete_folder(path)
        claims.release(folder)
    clients.records.erase(run, record)


def _reason_to_keep(clients: Clients, claims: Claims, folder: str, shared: list[str]) -> str | None:
    volume = clients.connection.volumes.get(name := split_volume_path(folder)[0])
    if volume is None:
        return f"the stack no longer has the volume '{name}'"
    if volume.type == "nfs":
        return "only nodes can reach an NFS volume"
    if any(path.startswith(f"{folder}/") for path in shared):
        return "it holds a shared output"
    holder = claims.holder(folder)
    if holder == "theirs":
        return "it belongs to another stack's run of the same id"
    # Older runs have no owner file. In a volume that the stack made, the folder is taken to be the run's.
    if holder is None and volume.account and clients.volume(name).exists(split_volume_path(folder)[1]):
        return "other stacks can use this volume, and nothing shows that the folder is this run's"
    return None
