"""Commands that start, stop and erase runs."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from batchyard.cli.options import RUN_HELP, AsJson, Stack, Yes, confirm, open_workspace
from batchyard.cli.output import print_json, print_table, say
from batchyard.contract.states import FINAL, State
from batchyard.errors import InputError
from batchyard.notices import warn
from batchyard.text import some_of

if TYPE_CHECKING:
    from batchyard.api.run import Run
    from batchyard.cloud.jobs.submit import Submission

_MANY_TASKS = 100

RunNames = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help=RUN_HELP)]
Every = Annotated[bool, typer.Option("--all", help="Every run; with a job's name, every run of it.")]
Experiment = Annotated[str | None, typer.Option(help="Every run of this experiment.")]


def submit(
    jobs: Annotated[
        list[str], typer.Argument(metavar="JOB...", help="A job under jobs/, or any job's folder.")
    ],
    values: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a param.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="RUN", help="Start from this run's outputs.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it. Exits 1 unless it succeeds.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it and show what would be sent.")] = False,
    yes: Yes = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run of each job, without Pulumi.

    Example: batchyard submit ridge-sweep --wait
    """
    from batchyard.cli.progress import follow, wait_for
    from batchyard.cli.render import show_log_tail
    from batchyard.cloud.parallel import each, in_background

    params, workspace = _params(values or []), open_workspace(stack)
    pools = in_background(workspace.pools)
    with workspace.prepare(jobs, params, resume=resume) as submissions:
        if dry_run:
            print_json({"runs": [each.dry_run() for each in submissions]}) if as_json else _describe(
                submissions
            )
            return
        if (count := sum(submission.task_count for submission in submissions)) > _MANY_TASKS:
            confirm(f"Submit {count:,} tasks?", yes)
        runs = [workspace.run(str(submission.submit())) for submission in submissions]
    for run in runs:
        say(f"Submitted {run.id}", err=as_json)
    for pool in pools.result():
        for error in pool.errors if any(run.record.pool == pool.name for run in runs) else ():
            warn(f"pool {pool.name}: {error}")
    if not wait:
        print_json({"runs": each(lambda run: run.info(), runs)}) if as_json else None
        return
    streamed = len(runs) == 1 and not as_json
    infos = [follow(runs[0])] if streamed else wait_for(workspace, runs, None, as_json=as_json)
    if as_json:
        print_json({"runs": infos})
    elif streamed and infos[0].state == State.FAILED and not _failed_in_first_rank(runs[0]):
        show_log_tail(runs[0])  # The failure is in another log than the one that was printed.
    if any(info.state != State.SUCCEEDED for info in infos):
        raise typer.Exit(1)


def cancel(
    names: RunNames = None,
    every: Every = False,
    experiment: Experiment = None,
    yes: Yes = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Stop runs. Commands get SIGTERM and 30 seconds; logs and outputs stay.

    At a terminal, it asks before it stops other people's runs.

    Example: batchyard cancel --experiment cifar
    """
    from batchyard.cli.render import show_change
    from batchyard.cloud.parallel import each

    workspace = open_workspace(stack)
    runs = workspace.catalog.select(names or [], every=every, experiment=experiment, unfinished=True)
    if theirs := _of_others([run for run in runs if run.state not in FINAL], workspace.clients.caller):
        warn(f"this stops runs that are not yours: {theirs}")
        # A script has nobody to ask, and goes ahead.
        confirm("Stop them too?", yes or not sys.stdin.isatty())
    infos = each(lambda run: run.cancel(), runs)
    if as_json:
        print_json({"runs": infos})
        return
    for info in infos:
        show_change(info)
    if not infos:
        say("No unfinished run matches.")


def delete(
    names: RunNames = None,
    every: Every = False,
    experiment: Experiment = None,
    yes: Yes = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Stop runs and erase their records, logs and outputs. Shared outputs stay.

    Example: batchyard delete ridge-1a2b3c4d-1
    """
    from batchyard.api.runs.deleting import erase, users_of
    from batchyard.cloud.parallel import each

    workspace = open_workspace(stack)
    runs = workspace.catalog.select(names or [], every=every, experiment=experiment, unfinished=False)
    clients, ids, records = workspace.clients, [run.id for run in runs], [run.record for run in runs]
    users = users_of(clients, records)
    for source, readers in users.items():
        warn(f"the outputs of {source} were used by {', '.join(readers)}")
    if theirs := _of_others(runs, clients.caller):
        warn(f"this erases runs that are not yours: {theirs}")
    if runs and not yes:
        confirm(f"Erase {len(ids)} run(s) with their logs and outputs ({some_of(ids, 10)})?", yes)
        users_of(clients, records)  # A run may have been submitted while the question was open.
    each(lambda run: erase(clients, run.key, run.record), runs, threads=4)
    if as_json:
        print_json({"deleted": ids, "used_by": users})
    else:
        say(f"Deleted {', '.join(ids)}." if ids else "No run matches.")


def _failed_in_first_rank(run: "Run") -> bool:
    """Whether the log that shows why the run failed is the one that `--wait` has been printing."""
    logs = [record.attempts[-1].log for record in run.status().records.values() if record.attempts]
    return logs == ["rank-0.log"] and not run.record.has_many_tasks


def _of_others(runs: Sequence["Run"], caller: str) -> str:
    """Those of the runs that `caller` is not known to have submitted, each with its submitter."""
    others = [run for run in runs if run.record.submitter != caller]
    return ", ".join(f"{run.id} ({run.record.submitter or 'submitter unknown'})" for run in others)


def _params(values: list[str]) -> dict[str, str]:
    for text in values:
        if "=" not in text:
            raise InputError(f"--set {text}: write NAME=VALUE, as in --set epochs=10.")
    return dict(text.split("=", 1) for text in values)


def _describe(submissions: list["Submission"]) -> None:
    from batchyard.cli.render import pairs
    from batchyard.contract.trials import trial_id
    from batchyard.plan.trials import trial_params

    for submission in submissions:
        job, files = submission.code.job, submission.code.snapshot.files
        run, tasks = submission.dry_run()["run"], submission.task_count
        say(f"{run}: {tasks:,} task(s) in pool {job.pool}, {len(files)} file(s) of code")
        rows = [
            [
                name,
                step.node_count,
                pairs(step.params),
                step.command or step.notebook or ", ".join(step.roles),
            ]
            for name, step in job.all_steps.items()
        ]
        print_table(["STEP", "NODES", "PARAMS", "RUNS"], rows)
        if sweep := job.sweep:
            print_table(
                ["TRIAL", "PARAMS"],
                [[trial_id(n), pairs(trial_params(sweep, n))] for n in range(min(sweep.count, 20))],
            )
    say("Nothing was submitted. --json shows the requests in full.")
