"""One run in full: its results, the end of its failed logs, and where it came from."""

import re
import shlex
from collections.abc import Iterator, Sequence

from batchyard.api.run import Run
from batchyard.api.runs.metrics import read_columns, read_metrics
from batchyard.api.views import RunInfo, TaskInfo
from batchyard.cloud.records.store import Records
from batchyard.contract.states import State
from batchyard.plan.definition import stored_job
from batchyard.report.markup import Html, badge, counts, note, pairs, table, tag, when
from batchyard.report.results import OVERLAID, run_results, sweep_results
from batchyard.spec.job import Work

_LOGS, _LOG_LINES = 20, 25


def run_card(records: Records, run: Run, info: RunInfo) -> Html:
    tasks = run.tasks()
    if run.record.trials:
        best = {trial.id: read_columns(records, run.key, trial.id) for trial in tasks[:OVERLAID]}
        results = sweep_results(info.definition, tasks, best)
    else:
        series = read_metrics(records, run.key, run.record, []).series
        results = [*(_steps(tasks) if run.record.has_many_tasks else []), *run_results(series)]
    progress = counts(info.tasks) if run.record.has_many_tasks else None
    return tag(
        "article",
        tag("header", tag("h3", info.id), badge(info.state), tag("span", progress, class_="note")),
        tag("p", info.reason, class_="problem" if info.state == State.FAILED else "note")
        if info.reason
        else None,
        *results,
        *_failed_logs(run, [task.id for task in tasks if task.state == State.FAILED]),
        tag("h4", "Provenance"),
        _provenance(run, info),
        id=info.id,
    )


def _steps(steps: Sequence[TaskInfo]) -> list[Html]:
    return [tag("h4", "Steps"), table(["Step", "State"], [[step.id, badge(step.state)] for step in steps])]


def _failed_logs(run: Run, failed: Sequence[str]) -> Iterator[Html]:
    for task in failed[:_LOGS]:
        if tail := run.log_tail(_LOG_LINES, task=task):
            yield tag("h4", f"The end of {task}'s log")
            yield tag("pre", tail)
    if len(failed) > _LOGS:
        yield note(f"{len(failed) - _LOGS:,} more failed: ", tag("code", "batchyard logs RUN --task TASK"))


def _command(work: Work) -> str | None:
    return shlex.join(work.command) if isinstance(work.command, list) else work.command


def _provenance(run: Run, info: RunInfo) -> Html:
    job, git = stored_job(info.definition), run.record.git
    facts = {
        "command": _command(job),
        **{f"command of {name}": _command(step) for name, step in job.steps.items()},
        "notebook": job.notebook,
        "image": job.image,
        "params": pairs(info.params),
        "code": info.code_hash,
        "git": git and f"{git.commit or 'no commit'}{' (dirty)' if git.dirty else ''}",
        # Reports are passed around, and a URL may hold a token.
        "repository": git and git.url and re.sub(r"//[^/]*@", "//", git.url),
        "experiment": info.experiment,
        "tags": pairs(info.tags),
        "resumed from": info.resumed_from,
        "submitter": info.submitter,
        "submitted": when(info.submitted_at),
        "finished": when(info.finished_at),
        "exit code": info.exit_code,
        "attempts": info.attempts,
        "preemptions": info.preemptions or None,
        **{f"input {name}": path for name, path in info.inputs.items()},
        **{f"output {name}": path for name, path in info.outputs.items()},
    }
    known = [(name, value) for name, value in facts.items() if value not in (None, "")]
    return tag("dl", *(part for name, value in known for part in (tag("dt", name), tag("dd", value))))
