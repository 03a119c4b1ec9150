"""The stored form of the contract. The keys are spelled out here, so that renaming a field cannot change them."""

import json
import math
import subprocess
import sys
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from batchyard.api.runs.metrics import list_tasks
from batchyard.cloud.code.runner_archive import _runner
from batchyard.cloud.jobs.run_job import stand_in_record
from batchyard.cloud.jobs.status import Status
from batchyard.cloud.records.store import Records
from batchyard.contract.facts import PoolFacts, StackFacts
from batchyard.contract.plan import Plan
from batchyard.contract.samples import GpuSample, MetricPoint, read_points
from batchyard.contract.states import State
from batchyard.contract.task import AttemptRecord, TaskRecord, TaskSummary
from batchyard.contract.trials import Trials
from batchyard.plan.definition import stored_sweep
from batchyard.plan.names import RunId

RUN, NOON = RunId("train", "0123abcd", 1), datetime(2026, 1, 1, 12, tzinfo=UTC)
START, END = "2026-01-01T12:00:00.000+00:00", "2026-01-01T12:00:02.500+00:00"
ATTEMPT = {"node": "n", "pool": "p", "started_at": START, "finished_at": END, "ranks": 2, "share": 0.5}
ATTEMPT |= {"nodes": [{"id": "n", "gpus": ["0"]}], "state": "failed", "phase": "setup", "exit_code": 3}
ATTEMPT |= {"reason": "it broke", "cause": "setup", "log": "setup-0.log"}
TASK = {
    "format": 1,
    "state": "failed",
    "attempts": [ATTEMPT],
    "objective": "nan",
    "reason": "r",
    "skipped_at": END,
}
GPU = {"index": "0", "name": "A100", "use": None, "memory_used_mb": 1, "memory_total_mb": 2}


def released(name):
    with tarfile.open(Path(__file__).parents[1] / "formats/format-1.tar.gz") as archive:
        files = [archive.extractfile(member) for member in archive if member.name.endswith(name)]
        return [json.load(file) for file in files]


def unknown_keys(value):
    if isinstance(value, list | dict):
        return [
            key
            for item in (value.values() if isinstance(value, dict) else value)
            for key in unknown_keys(item)
        ]
    return [*value.unknown, *unknown_keys(vars(value))] if hasattr(value, "unknown") else []


def test_the_first_releases_plans_are_understood_whole_and_written_back_the_same():
    plans = released("/plan.json")
    assert plans
    for stored in plans:
        plan = Plan.from_json(stored)
        assert unknown_keys(plan) == []
        assert {"stop_at": None} | plan.to_json() == stored


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (TaskRecord, TASK),
        (GpuSample, {"time": 1.5, "gpus": [GPU]}),
        (PoolFacts, {"gpus": None, "slots": 1, "infiniband": None}),
        (StackFacts, {"expires": END}),
        (Trials, {"format": 1, "params": {"trial-0": {"lr": 0.1}}}),
    ],
)
def test_every_stored_key_has_its_field(kind, stored):
    assert unknown_keys(found := kind.from_json(stored)) == []
    assert found.to_json() == stored


def test_a_later_releases_keys_and_codes_survive_a_rewrite():
    stored = TASK | {"later": [1], "attempts": [ATTEMPT | {"cause": "flood", "zone": {"a": None}}]}
    assert json.loads(json.dumps(TaskRecord.from_json(stored).to_json())) == stored


def test_a_running_attempt_has_no_state_key_which_is_how_the_first_runner_knows_one():
    assert "state" not in AttemptRecord("n", "p", NOON).to_json()


@pytest.mark.parametrize("stored", [[], {"state": "failed"}, {"state": "failed", "attempts": [1]}])
def test_damaged_data_is_refused(stored):
    with pytest.raises(ValueError, match=r"expected a dict|lacks the key 'attempts'"):
        TaskRecord.from_json(stored)


def test_a_summary_is_its_name():
    name = TaskSummary.of("trial-3", TaskRecord.from_json(TASK)).name
    assert name == "trial-3~failed~nan~1~0~1250~1767268800000~1767268802500"
    assert TaskSummary.parse(f"{name}~later").name == name


def test_metric_lines():
    line = MetricPoint("loss", 2.0, math.inf, 1.5).to_line()
    assert line == '{"name": "loss", "step": 2, "value": Infinity, "time": 1.5}\n'
    lines = [b"", b"\xff", b"[1]", line.encode(), line.encode()[:-5]]
    assert list(read_points(lines)) == [MetricPoint("loss", 2, math.inf, 1.5)]


@pytest.mark.parametrize(
    ("keys", "result"),
    [
        ({"goal": "minimize"}, 2),
        ({"goal": "minimize", "reduce": "best"}, 1),
        ({"goal": "maximize", "reduce": "best"}, 3),
        ({"goal": "maximize", "reduce": "mean"}, None),
        ({"goal": "target"}, None),
    ],
)
def test_a_stored_objective_is_applied_unless_its_rule_is_a_later_releases(keys, result):
    written = {"space": {"n": {"normal": [0, 1]}}, "objective": {"metric": "m", "later": 1, **keys}}
    sweep = stored_sweep({"sweep": written})
    assert (sweep.objective.of([math.nan, 3, 1, 2]), sweep.max_failures) == (result, 10)


@pytest.fixture
def records():
    files = {}
    return Records(SimpleNamespace(write=files.__setitem__, chunks=lambda path: [files.get(path, b"")]))


def test_run_json_keeps_a_later_releases_keys(records):
    stored = released("/run.json")[0] | {"parent": "p", "git": {"commit": "c", "dirty": False, "branch": "b"}}
    records.share.write(path := f"{RUN.folder}/run.json", json.dumps(stored).encode())
    records.save_run(RUN, records.run(RUN).model_copy(update={"tags": {"a": "b"}}))
    found = json.loads(records.share.chunks(path)[0])
    assert (found["parent"], found["git"]["branch"], found["tags"]) == ("p", "b", {"a": "b"})


def test_stored_params_are_used_and_a_run_without_them_draws_its_own(records):
    sweep = {"definition": {"sweep": {"space": {"n": {"choice": [7]}}}}, "trials": 1}
    record = stand_in_record(RUN, {"creationTime": NOON}).model_copy(update=sweep)
    status = Status(State.QUEUED, tasks={"trial-0": State.QUEUED})
    assert list_tasks(records, RUN, record, status)[0].params == {"n": 7}
    records.save_trials(RUN, Trials(params={"trial-0": {"n": 8}}))
    assert list_tasks(records, RUN, record, status)[0].params == {"n": 8}


def test_every_module_of_the_archive_imports_with_the_standard_library_alone(tmp_path):
    (archive := tmp_path / "runner.pyz").write_bytes(_runner())
    script = """
import importlib, sys, zipfile
sys.path.insert(0, sys.argv[1])
for name in zipfile.ZipFile(sys.argv[1]).namelist():
    if "__" not in name:
        print(importlib.import_module(name[:-3].replace("/", ".")).__file__)
"""
    found = subprocess.check_output([sys.executable, "-I", "-S", "-c", script, archive], text=True).split()
    assert {f"{archive}/batchyard/{name}.py" for name in ("contract/plan", "node/main")} < set(found)
