"""Jobs that read one another's outputs, through inputs such as `{run: prepare}`."""

from collections.abc import Mapping

from batchyard.spec.job import JobSpec


def chain_errors(starting: Mapping[str, JobSpec]) -> list[str]:
    """An error message for each job that reads the outputs of another job which starts at the same time.

    A `{run: ...}` input is resolved when its job is submitted, so the reader would get the writer's previous
    run, or none. A job may read its own last run.
    """
    return [
        f"'{reader}' reads the outputs of '{writer}', and both would start now, so it would not get the new "
        f"ones. Run '{writer}' first, and add '{reader}' when it has succeeded; or make them `steps` of one job."
        for reader, job in starting.items()
        for writer in sorted(_runs_read_by(job) & starting.keys() - {reader})
    ]


def _runs_read_by(job: JobSpec) -> set[str]:
    return {source.run for step in job.all_steps.values() for source in step.inputs.values() if source.run}
