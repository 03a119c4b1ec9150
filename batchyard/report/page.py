"""The whole page. It holds no time of writing, so a stack that has not changed gives the same bytes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.resources import files

from batchyard.api.run import Run
from batchyard.api.views import PoolInfo, RunInfo
from batchyard.api.workspace import Workspace
from batchyard.cloud.parallel import each
from batchyard.report.card import run_card
from batchyard.report.markup import Html, badge, counts, note, table, tag, when
from batchyard.spec.fields import format_duration

# The Content-Security-Policy backs up our escaping: the browser runs and fetches nothing, whatever the page
# holds.
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def render(workspace: Workspace, runs: Sequence[Run], *, truncated: bool = False) -> str:
    """The report's HTML. `truncated` says that a limit left older runs out."""
    infos = each(Run.info, runs)
    # Few threads, since each holds a run's metrics in memory.
    cards = each(lambda pair: run_card(workspace.clients.records, *pair), zip(runs, infos, strict=True), 8)
    title = f"Batchyard report: {workspace.stack}"
    style = Html(files("batchyard.report").joinpath("style.css").read_text())
    main = tag(
        "main",
        tag("h1", title),
        note(_summary(infos)),
        note("Older runs are left out: ", tag("code", "batchyard report --all")) if truncated else None,
        tag("h2", "Pools"),
        *_pools(workspace.pools()),
        *([tag("h2", "Runs"), _runs(infos), *cards] if infos else []),
    )
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', main), lang='en')}\n"


def _summary(runs: Sequence[RunInfo]) -> str:
    if not runs:
        return "No runs."
    latest = max(run.finished_at or run.started_at or run.submitted_at for run in runs)
    node_time = format_duration(sum(run.node_seconds for run in runs))
    return f"{counts(Counter(run.state for run in runs))} · {node_time} on nodes · last change {when(latest)}"


def _pools(pools: Sequence[PoolInfo]) -> Iterator[Html]:
    rows = [
        [
            pool.name,
            pool.vm_size,
            "spot" if pool.spot else "dedicated",
            f"{pool.min_nodes} to {pool.max_nodes}",
            pool.target_nodes,
            counts(pool.nodes) or "none",
        ]
        for pool in pools
    ]
    yield table(["Pool", "Size", "Kind", "Range", "Target", "Nodes"], rows)
    for pool in pools:
        yield from (tag("p", f"{pool.name}: {error}", class_="problem") for error in pool.errors)


def _runs(runs: Sequence[RunInfo]) -> Html:
    rows = [
        [
            tag("a", run.id, href=f"#{run.id}"),
            badge(run.state),
            run.experiment,
            run.pool,
            when(run.submitted_at),
            _duration(run),
            counts(run.tasks) if sum(run.tasks.values()) > 1 else None,
        ]
        for run in runs
    ]
    return table(["Run", "State", "Experiment", "Pool", "Submitted", "Time", "Tasks"], rows)


def _duration(run: RunInfo) -> str:
    end = run.finished_at if run.finished else datetime.now(UTC)
    return format_duration(max(0, (end - run.started_at).total_seconds())) if run.started_at and end else ""
