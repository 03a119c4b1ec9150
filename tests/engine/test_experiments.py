"""Metrics, sweeps, steps, and runs submitted outside Pulumi."""

import csv
import json
import math
import re
import shutil

import pytest
from harness import CPU, eventually, gated

from batchyard import InputError, Workspace

APPEND = """echo '{"loss": '${{ params.x }}'}' >> "$BATCHYARD_METRICS"; echo ${{ params.x }} > outputs/x"""


def deploy(site):
    site.configure(pools={"cpu": CPU | {"max_nodes": 3, "slots": 2}})
    site.up()


def sweep(values, **keys):
    return {"space": {"x": values}, "objective": {"metric": "loss", "goal": "minimize"}, **keys}


def test_metrics_come_from_patterns_and_json_lines_while_the_run_is_going(shared):
    report = r"""
        printf 'loss=3\rloss=2,\n\033[1mloss=nan\033[0m\nloss=x\n'; echo 'val_loss=9 loss=1e-1' >&2
        printf '{"step": 5, "acc": 0.5, "note": "text"}\nbroken\n{"step": 2, "acc": 0.1}\n{"step": 5, "acc": 0.6}\n{"=sum": -1}\n{"ac' >> "$BATCHYARD_METRICS"
    """
    run = shared.submit("reports", gated("metrics", before=report) | {"metrics": {"loss": r"\bloss=(\S+)"}})
    eventually(lambda: len(run.metrics().series.get("loss", [])) == 4 and "=sum" in run.metrics().series)
    assert run.state == "running"
    series = shared.json("metrics", "reports")["series"]
    assert [(p["step"], p["value"]) for p in series["loss"]] == [(0, 3), (1, 2), (2, None), (3, 0.1)]
    assert [(p["step"], p["value"]) for p in series["acc"]] == [(2, 0.1), (5, 0.6)]
    rows = list(csv.reader(shared.batchyard("metrics", "reports", "--csv").stdout.splitlines()))
    assert ["'=sum", "0", "-1.0"] in [row[:3] for row in rows]
    text = shared.batchyard("metrics", "reports").stdout
    assert re.search(r"loss +4 +3 +0.1 +0.1 +3\n", text)
    assert re.search("[\u2801-\u28ff]", text)
    shared.open_gate("metrics")
    assert run.wait().state == "succeeded"


def test_a_restart_rewrites_repeated_steps_and_continues_unnumbered_ones(shared):
    command = """a=$BATCHYARD_ATTEMPT; for s in $a $((a+1)); do echo "step $s loss=$a"; done; echo n=$a; [ $a = 2 ]"""
    patterns = {"step": r"step (\d+)", "loss": r"loss=(\S+)", "n": r"n=(\S+)"}
    series = (
        shared.finish("restarts", {"command": command, "retries": 1, "metrics": patterns}).metrics().series
    )
    assert [(p.step, p.value) for p in series["loss"]] == [(1, 1), (2, 2), (3, 2)]
    assert [(p.step, p.value) for p in series["n"]] == [(0, 1), (1, 2)]


def test_a_sweep_ranks_its_trials_goes_on_past_a_failure_and_keeps_to_parallel(shared):
    lock = "mkdir ${{ outputs.lanes }}/a || mkdir ${{ outputs.lanes }}/b; sleep 0.3; rmdir ${{ outputs.lanes }}/b || rmdir ${{ outputs.lanes }}/a"
    spec = {
        "command": f"{lock}; {APPEND}; [ ${{{{ params.x }}}} != 0 ]",
        "sweep": sweep([3, "NaN", 0, 1, 2, 4], parallel=2),
    }
    spec["outputs"] = {"lanes": {"path": "scratch/lanes", "shared": True}, "books": "scratch/books"}
    shared.workspace().wait_for_pools()
    run, workspace, targets = shared.submit("tune", spec), shared.workspace(), []
    eventually(
        lambda: targets.append(workspace.pools()[0].target_nodes) or run.info().finished, longest_pause=0.15
    )
    assert max(targets) == 1  # two slots are enough
    info = run.info()
    assert (info.state, info.tasks, info.reason) == (
        "succeeded",
        {"succeeded": 5, "failed": 1},
        "1 trial(s) failed",
    )
    trials = shared.json("metrics", "tune")["trials"]
    assert [trial["params"]["x"] for trial in trials] == [1, 2, 3, 4, 0, "NaN"]
    assert trials[0] == {"id": "trial-3", "params": {"x": 1}, "state": "succeeded", "objective": 1}
    assert math.isnan(run.tasks()[-1].objective)

    assert [file.path for file in run.files("trial-4")] == ["trial-4/default/x"]
    assert len(run.files("default")) == 6
    shared.batchyard("download", "tune", "default", "--best", "--to", "best")
    assert (shared.root / "best/x").read_text() == "1\n"
    assert "exited with code 1" in shared.batchyard("logs", "tune", "--task", "2").stdout
    uses = {"command": "cat ${{ inputs.best }}/x", "inputs": {"best": {"run": "tune"}}}
    assert shared.finish("uses-best", uses).logs() == "1\n"


def test_a_sweep_fails_past_max_failures_or_without_a_success_and_flags_a_missing_objective(shared):
    doomed = {
        "command": "exit 201",
        "retries": 1,
        "sweep": sweep(list(range(60)), parallel=1, max_failures=2),
    }
    info = shared.finish("doomed", doomed, state="failed").info()
    assert (info.tasks, info.exit_code) == ({"failed": 3, "skipped": 57}, 201)
    assert "more than max_failures" in info.reason
    assert (
        "none succeeded"
        in shared.finish("all", {"command": "false", "sweep": sweep([1, 2])}, state="failed").info().reason
    )
    quiet = shared.finish("quiet", {"command": "true", "sweep": sweep([1, 2])})
    assert quiet.info().reason == "no trial reported the objective 'loss'"
    assert "no trial reported" in shared.batchyard("metrics", "quiet").stderr
    assert "no trial" in shared.batchyard("download", "quiet", "--best", code=2).stderr


def test_a_lagging_trial_is_stopped_from_what_its_peers_wrote(shared):
    command = "for i in 1 2 3; do echo loss=${{ params.x }}; done; [ ${{ params.x }} != 9 ] || sleep 900"
    spec = {
        "command": command,
        "metrics": {"loss": r"loss=(\S+)"},
        "sweep": sweep([2, 3, 9, 1], parallel=1, early_stop="median"),
    }
    run = shared.finish("lags", spec)
    assert [(t.params["x"], t.state) for t in run.tasks()] == [
        (1, "succeeded"),
        (2, "succeeded"),
        (3, "succeeded"),
        (9, "stopped"),
    ]
    assert "its best, 9, is worse than the median of 2 other trials, 2.5" in run.logs(task="trial-2")


def test_a_sweep_is_cancelled_as_a_unit_and_a_large_one_asks_first(shared):
    spec = gated("never", before="trap 'echo saved; exit' TERM; echo started") | {
        "sweep": sweep(list(range(101)), parallel=2)
    }
    shared.job("wide", spec, declare=False)
    assert "--yes" in shared.batchyard("submit", "wide", code=2, input="").stderr
    assert len(shared.json("submit", "wide", "--dry-run")["runs"][0]["tasks"]) == 101
    assert shared.workspace().runs(job="wide") == []
    shared.batchyard("submit", "wide", input="y\n")
    run = shared.workspace().run("wide")
    eventually(lambda: all("started" in run.logs(task=f"trial-{n}") for n in (0, 1)))
    assert run.info().tasks == {"running": 2, "queued": 99}
    assert shared.json("cancel", "wide")["runs"][0]["tasks"] == {"cancelled": 101}
    assert "saved" in run.logs(task="trial-1")
    shared.batchyard("wait", "wide", code=1)


def test_steps_pass_outputs_on_and_a_failure_skips_only_what_follows_it(shared):
    steps = {
        "a": gated("steps", after="echo ${{ params.word }} > ${{ outputs.data }}/f") | {"outputs": ["data"]},
        "b": {
            "command": "cat ${{ steps.a.outputs.data }}/f ${{ inputs.f }}; exit 6",
            "retries": 0,
            "inputs": {"f": "${{ steps.a.outputs.data }}/f"},
        },
        "c": {"command": "echo never", "after": "b"},
        "d": {"command": "echo never", "after": ["c"]},
        "side": {"command": "sleep 2; echo ${{ params.word }}", "after": "a", "params": {"word": "own"}},
    }
    run = shared.submit(
        "flow", {"steps": steps, "retries": 3, "params": {"word": "old"}}, params={"word": "new"}
    )
    eventually(lambda: "started" in run.logs(task="a"))
    assert (run.why().cause, run.why().evidence[0]) == ("waiting_on_step", "b waits for a")
    shared.open_gate("steps")
    info = run.wait()
    assert (info.state, info.reason, info.exit_code) == (
        "failed",
        "step b: the command exited with code 6",
        6,
    )
    assert {t.id: t.state for t in run.tasks()} == {
        "a": "succeeded",
        "b": "failed",
        "side": "succeeded",
        "c": "skipped",
        "d": "skipped",
    }
    assert (run.logs(task="b", attempt=1)[:8], run.logs(task="side"), info.attempts) == (
        "new\nnew\n",
        "new\n",
        3,
    )
    assert [file.path for file in run.files()] == ["a/data/f"]
    assert run.download("data", shared.root / "flow").copied == ["f"]
    assert shared.json("wait", "flow", "--pools", code=1)["pools"][0]["nodes"] == {}


def test_set_applies_wherever_the_param_is_declared_in_its_type(shared):
    shared.job(
        "p",
        {"command": "echo ${{ params.epochs }} ${{ params.lr }}", "params": {"epochs": 1, "lr": 0.5}},
        declare=False,
    )
    shared.job("q", {"command": "echo ${{ params.epochs }}", "params": {"epochs": 2}}, declare=False)
    for values, words in {
        "epoch=1": "Did you mean 'epochs'?",
        "epochs=1.5": "must be a whole number",
        "x": "NAME=VALUE",
    }.items():
        assert words in shared.batchyard("submit", "p", "q", "--set", values, code=2).stderr
    assert shared.workspace().runs(job="p") == []
    runs = shared.json("submit", "p", "q", "--set", "epochs=10", "--set", "lr=1", "--wait")["runs"]
    assert [run["params"] for run in runs] == [{"epochs": 10, "lr": 1.0}, {"epochs": 10}]
    assert "\n10 0.5\n" in shared.batchyard("submit", "p", "--set", "epochs=10", "--wait").stdout


def test_resume_and_an_earlier_runs_output_as_input(shared):
    count = {
        "command": "echo x >> ${{ outputs.model }}/n; wc -l < ${{ outputs.model }}/n; exit ${{ params.code }}",
        "outputs": ["model"],
        "params": {"code": 0},
    }
    reader = {
        "command": "wc -l < ${{ inputs.base }}/n",
        "inputs": {"base": {"run": "count", "output": "model"}},
    }
    first = shared.finish("count", count, state="failed", params={"code": 1})
    with pytest.raises(InputError, match="no successful run"):
        shared.submit("reader", reader)
    second = shared.finish("count", resume=first)
    assert (second.logs().strip(), second.info().resumed_from) == ("2", first.id)
    assert first.files()[0].size == 2
    shared.finish("count", state="failed", params={"code": 1})
    run = shared.finish("reader")
    assert (run.logs().strip(), run.info().inputs["base"]) == ("2", second.info().outputs["model"])


def test_filters_cancel_and_delete(shared):
    outputs = {"own": "scratch/own", "common": {"path": "scratch/common", "shared": True}}
    spec = gated("no", before="touch ${{ outputs.own }}/f ${{ outputs.common }}/f; echo started") | {
        "outputs": outputs
    }
    runs = [
        shared.submit("many", spec | {"experiment": "e\x1b[31m", "tags": {"who": who}})
        for who in ("ann", "bo")
    ]
    for run in runs:
        shared.started(run.id)

    def listed(*filters):
        return [run["id"] for run in shared.json("status", *filters)["runs"]]

    assert (
        listed("--experiment", "e\x1b[31m")
        == listed("--tag", "who")
        == listed("--state", "running")
        == [runs[1].id, runs[0].id]
    )
    assert listed("--tag", "who=ann") == [runs[0].id]
    assert r"e\x1b[31m" in shared.batchyard("status", "many").stdout
    assert "could mean 2 runs" in shared.batchyard("cancel", "many", code=2).stderr
    shared.batchyard("cancel", runs[0].id)
    assert [run.state for run in runs] == ["cancelled", "running"]

    shared.batchyard("delete", "many", "--all", code=1, input="n\n")
    shared.batchyard("delete", "--experiment", "e\x1b[31m", "--yes")
    assert listed("--tag", "who") == []
    assert shared.runners() == []
    volume = shared.workspace().clients.volume("scratch")
    assert (volume.walk("own"), len(volume.walk("common"))) == ([], 1)
    again = shared.submit("many", spec)
    assert again.id.endswith("-3")  # a deleted run's id is never used again
    assert again.id in repr(again) and "<table>" in shared.workspace().runs()._repr_html_()
    again.cancel()


def test_code_from_git_is_pinned_to_a_commit(shared, tmp_path):
    def commit(word):
        (tmp_path / "sub").mkdir(exist_ok=True)
        (tmp_path / "sub/word").write_text(word)
        script = 'cd "$0"; git init -qb main; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm x; git rev-parse HEAD'
        return shared.run("sh", "-c", script, tmp_path).stdout.strip()

    spec = {"command": "cat word", "code": {"git": f"file://{tmp_path}", "ref": "main", "path": "sub"}}
    first = commit("old")
    run = shared.submit("remote", spec)
    commit("new")
    assert (run.wait().git["commit"], run.logs()) == (first, "old")
    assert shared.finish("remote").logs() == "new"
    spec["code"]["ref"] = first[:10]
    assert shared.finish("remote", spec).logs() == "old"


def test_a_connection_file_needs_no_pulumi_and_survives_a_replaced_pool(site, tmp_path):
    site.deploy()
    (file := site.root / "team.json").write_text(site.pulumi("stack", "output", "connection").stdout)
    assert not re.search("key|token|password", file.read_text(), re.I)
    site.job("long", gated("go", before="echo started in $AZ_BATCH_POOL_ID"), declare=False)
    Workspace.open(file).submit("long")
    moved = site.started("long")

    site.configure(pools={"cpu": CPU | {"mounts": []}})
    assert f"without the volume 'scratch' would stop the unfinished run {moved.id}" in site.refused("preview")
    site.configure(pools={"cpu": CPU | {"disk_gb": 100}})
    site.up()
    shutil.move(site.root / ".batchyard/state", tmp_path / "away")
    done = site.run(
        "env", "-i", f"HOME={tmp_path}", *site.program, "submit", "long", "--stack", "team.json", "--json"
    )
    pool = Workspace.open(file).pools()[0].id
    later = Workspace.open(file).run(json.loads(done.stdout)["runs"][0]["id"])
    eventually(lambda: all(run.logs() == f"started in {pool}\n" for run in (moved, later)))
    shutil.move(tmp_path / "away", site.root / ".batchyard/state")

    site.pulumi(
        "destroy", "--yes", "--skip-preview", "--target-dependents", "--target", "**batchyard:Runs::*"
    )
    assert [(run.state, run.info().reason) for run in (moved, later)] == [
        ("cancelled", "stopped by `pulumi destroy`")
    ] * 2
    assert site.runners() == []
