"""Listings, links, names and users' text, over one local stack."""

import csv
import io
import json
from dataclasses import asdict, replace
from datetime import timedelta

import pytest
from harness import CPU, PATIENCE, gated

from batchyard.plan.names import RunId

LINKS = """
o=${{ outputs.o }}; d=${{ inputs.d }}; b=${{ outputs.b }}
mkdir $o/epoch9; echo weights > $o/epoch9/model
ln -s $d/x.txt $o/input; ln -s $d $o/folder; ln -s epoch9 $o/latest; ln -s latest/model $o/best
ln -s "$(realpath $d/x.txt)" $o/real; ln -s "$(realpath $o/epoch9/model)" $o/own
ln -s absent $o/dangling; ln -s "$PWD/job.yaml" $o/node; ln -s . $o/circle
ln -s $o/best $b/across; ln -s absent $b/dangling
"""
NAMES = """
cd outputs; mkdir at-12:30 a; echo 1 > a.pt; echo 2 > ckpt-12:30:00.pt; echo 3 > at-12:30/inner
echo 4 > a/b; echo 5 > 'a\\b'; echo 6 > a.pt.
"""
ESCAPE = "\x1b]0;title\x07"
REPORTS = f"""
import json, os
with open(os.environ["BATCHYARD_METRICS"], "a") as file:
    for step in range(3):
        print(json.dumps(dict.fromkeys([{ESCAPE!r}, *"abcde"], step / 2)), file=file)
print({ESCAPE!r}, "é")
"""


def deploy(site):
    volumes = {"scratch": {"type": "share"}, "blobs": {"type": "blob"}}
    site.configure(volumes=volumes, pools={"cpu": CPU | {"mounts": list(volumes), "slots": 4}})
    site.up()
    (file := site.root / "x.txt").write_text("payload\n")
    site.workspace().upload(file, "scratch/raw/")
    links = {"command": LINKS, "inputs": {"d": "scratch/raw"}, "outputs": {"o": {}, "b": "blobs/out"}}
    sweep = {"space": {"n": [ESCAPE, "b"]}, "objective": {"metric": ESCAPE, "goal": "minimize"}}
    runs = [
        site.submit("links", links),
        site.submit("names", {"command": NAMES}),
        site.submit("reports", {"command": "python3 r.py", "sweep": sweep}, {"r.py": REPORTS}),
    ]
    assert [info.state for info in site.workspace().wait(runs, PATIENCE)] == ["succeeded"] * 3


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text().strip() for path in files}


def test_links_lead_into_any_volume_or_are_named(shared, tmp_path):
    expected = dict.fromkeys(["o/input", "o/folder/x.txt", "o/real"], "payload")
    expected |= dict.fromkeys(["o/epoch9/model", "o/latest/model", "o/best", "o/own", "b/across"], "weights")
    fetched, listed = shared.batchyard("download", "links", "--to", tmp_path), shared.batchyard("ls", "links")
    assert contents(tmp_path) == expected
    assert {line.split()[0] for line in listed.stdout.splitlines()[1:]} == set(expected)
    for done in (fetched, listed):
        warned = {line.split("'")[1] for line in done.stderr.splitlines()}
        assert warned == {"o/dangling", "o/node", "o/circle", "b/dangling"}
    run = shared.workspace().run("links")
    for path, below in {"o/latest": "/model", "o/latest/model": "", "o/input": ""}.items():
        assert [file.path for file in run.files(path)] == [path + below]


def test_deleting_a_run_removes_its_links_and_not_their_targets(shared):
    run = shared.finish("links")
    run.delete()
    clients = shared.workspace().clients
    assert clients.volume("scratch").read("raw/x.txt") == b"payload\n"
    assert not clients.records.share.has_folder(run.key.folder)
    assert clients.volume("blobs").walk(f"out/{run.key.folder}") == []


def test_a_name_that_a_share_cannot_hold_costs_no_other_file(shared, tmp_path):
    done = shared.batchyard("download", "names", "default", "--to", tmp_path, "--json", code=1)
    assert contents(tmp_path) == {"a.pt": "1", "a/b": "4", "a.pt.": "6"}
    assert set(json.loads(done.stdout)["failed"]) == {"a\\b", "at-12:30", "ckpt-12:30:00.pt"}
    assert "'ckpt-12:30:00.pt': a file share allows no : in names" in done.stderr
    assert "'default/at-12:30' cannot be read" in shared.batchyard("ls", "names").stderr


def test_users_text_reaches_no_terminal_as_codes(shared):
    for options in (["--csv"], ["--csv", "--task", "0"], []):
        output = shared.batchyard("metrics", "reports", *options).output
        assert "\\x1b]0;title\\x07" in output and "\x1b" not in output
    assert "2 more metric(s) are not drawn" in output
    assert ESCAPE in shared.batchyard("logs", "reports").stdout


def test_streamed_output_holds_what_the_library_gives(shared):
    run = shared.workspace().run("reports")
    found = run.metrics()
    assert shared.batchyard("metrics", "reports", "--json").stdout == (
        json.dumps(asdict(found), indent=2, default=lambda time: time.isoformat()) + "\n"
    )
    rows = list(
        csv.reader(io.StringIO(shared.batchyard("metrics", "reports", "--csv", "--task", "0").stdout))
    )
    assert rows[4:7] == [["a", str(p.step), str(p.value), p.time.isoformat()] for p in found.series["a"]]
    assert shared.json("logs", "reports") == {"run": run.id, "log": run.logs()}
    assert shared.batchyard("logs", "reports", "--json", "--attempt", "9", code=2).stdout == ""


@pytest.mark.parametrize(
    ("newer", "params"),
    [
        ({"later": 1}, [{"n": ESCAPE}, {"n": "b"}]),
        ({"method": "bayes"}, [{}, {}]),
        ({"space": {"n": {"normal": [0, 1]}}}, [{}, {}]),
    ],
)
def test_a_sweep_of_a_newer_release_is_read_without_made_up_params(
    shared, caplog, monkeypatch, newer, params
):
    from batchyard.api.pools.gpus import gpu_report
    from batchyard.report.page import render

    monkeypatch.setattr("batchyard.cloud.records.store.Records.trials", lambda *_: None)  # none are stored
    run = (workspace := shared.workspace()).run("reports")
    definition = run.record.definition | {"later": 1, "sweep": run.record.definition["sweep"] | newer}
    run.record = run.record.model_copy(update={"definition": definition})
    assert [trial.params for trial in run.tasks()] == params
    assert ("a newer Batchyard" in caplog.text) == (params == [{}, {}])
    assert "trial-1" in render(workspace, [run])
    assert gpu_report(workspace.clients, [], [run]).runs == []


def test_a_wait_that_runs_out_names_only_what_is_unfinished(shared):
    slow, done = shared.submit("slow", gated("slow")), shared.workspace().run("names")
    for options in ([], ["--json", "--pools"]):
        error = shared.batchyard("wait", "names", "slow", "--timeout", "1s", *options, code=1).stderr
        assert error.splitlines()[-1] == f"error: still waiting for {slow.id} after 1s."
    error = shared.batchyard("wait", done.id, "--pools", "--timeout", "1s", code=1).stderr
    assert "every run has ended, but still waiting for the pool(s) cpu" in error
    shared.open_gate("slow")
    slow.wait(PATIENCE)


def test_a_listing_that_is_cut_says_so(shared, caplog):
    workspace = shared.workspace()
    records, template = workspace.clients.records, workspace.run("names")
    state = records.share.read(f"{template.key.folder}/tasks/main/state.json")

    def add(number):
        run = replace(RunId("old", "0123abcd", 1), generation=number)
        when = template.record.submitted_at - timedelta(days=number)
        record = template.record.model_copy(update={"id": str(run), "job": "old", "submitted_at": when})
        records.save_run(run, record)
        records.list_run(record)
        records.share.write(f"{run.folder}/tasks/main/state.json", state)

    for number in range(1, 21 - len(workspace.runs(None))):
        add(number)
    assert (len(whole := workspace.runs()), whole.truncated, caplog.text) == (20, False, "")
    assert shared.json("status")["truncated"] is False

    add(99)
    assert workspace.runs(20).truncated and workspace.runs(1, job="old").truncated
    assert not (workspace.runs(None).truncated or workspace.runs(1, job="names").truncated or caplog.text)
    cut = workspace.runs()
    assert "runs(None)" in caplog.text and "left out" in repr(cut) and "left out" in cut._repr_html_()
    assert shared.json("status")["truncated"] is True
    assert "Add --all" in shared.batchyard("status").stdout
    assert "Add --all" in shared.batchyard("report").stderr
    assert "Older runs are left out" in (shared.root / "report.html").read_text()
