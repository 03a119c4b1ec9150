"""Runs whose names and files a plain folder would take, but Azure would not."""

import json

import pytest
from harness import CPU

from batchyard.plan.names import RunId
from batchyard.plan.requests import Requests
from batchyard.plan.run import RunPlan
from batchyard.spec.job import JobSpec
from batchyard.spec.stack import PoolSpec


def test_no_step_can_have_the_id_of_the_preparation_or_release_task():
    def job_with(*names):
        return JobSpec.model_validate({"image": "x", "steps": {name: {"command": "true"} for name in names}})

    plan = RunPlan(RunId("job", "0123abcd", 1), job_with("jobpreparation", "jobrelease"))
    requests = Requests(plan, PoolSpec.model_validate(CPU), "runner.pyz")
    assert [task["id"] for task in requests.tasks()] == ["jobpreparation", "jobrelease"]
    for key in ("jobPreparationTask", "jobReleaseTask"):
        with pytest.raises(ValueError, match="is not allowed"):
            job_with(requests.job("id", "pool", "cli")[key]["id"])


def deploy(site):
    volumes = {"scratch": {"type": "share"}, "data": {"type": "blob"}}
    site.configure(volumes=volumes, pools={"cpu": CPU | {"mounts": list(volumes)}})
    site.deploy()


def test_each_command_warns_once_of_names_that_a_share_cannot_hold(shared):
    shared.job("names", {"command": "touch outputs/12:30 outputs/A outputs/a"}, declare=False)
    for command in (["submit", "names", "--wait"], ["wait", "names"], ["status", "names"]):
        warnings = shared.batchyard(*command).stderr
        assert (warnings.count("default/12:30'"), warnings.count("only by case")) == (1, 1), command
    assert len(shared.json("status", "names")["warnings"]) == 2


def test_steps_are_warned_of_by_the_type_of_their_volume(shared):
    command = "touch ${{ outputs.out }}/a:b"
    steps = {name: {"command": command, "outputs": {"out": f"{name}/out"}} for name in ("scratch", "data")}
    [warning] = shared.finish("steps", {"steps": steps}).info().warnings
    assert "'scratch/out/steps/" in warning


def test_a_run_with_a_blob_input_and_read_only_outputs_is_fingerprinted_and_erased(shared):
    clients = shared.workspace().clients
    clients.volume("data").write("set/f", b"data")
    spec = {
        "command": "cp -r ${{ inputs.set }} outputs; chmod -R a-w outputs/set",
        "inputs": {"set": "data/set/"},
    }
    run = shared.finish("frozen", spec)
    assert run.info().warnings == []
    plan = json.loads(clients.records.share.read(f"{run.key.folder}/plan.json"))
    assert [blob["path"] for blob in plan["fingerprints"]["data/set"]["newest"]] == ["set/f"]
    run.delete()
    assert not clients.records.share.exists(run.key.folder)
