"""Jobs that read one another's outputs, through inputs such as `{run: prepare}`."""

from collections.abc import Mapping

from batchyard.spec.job import JobSpec


def chain_faults(starting: Mapping[str, JobSpec]) -> list[str]:
    """A sentence for each link whose two ends are both among the jobs that are about to start.

    An input is pinned when its job is submitted, so the reader would get the writer's previous run, or none.
    A job may read its own last run.
    """
    return [
        f"'{reader}' reads the outputs of '{writer}', and both would start now, so it would not get the new "
        f"ones. Run '{writer}' first, and add '{reader}' when it has succeeded; or make them `steps` of one job."
        for reader, job in starting.items()
        for writer in sorted(_runs_read_by(job) & starting.keys() - {reader})
    ]


def _runs_read_by(job: JobSpec) -> set[str]:
    return {source.run for step in job.all_steps.values() for source in step.inputs.values() if source.run}
