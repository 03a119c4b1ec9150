"""Runs are not lost, stranded or overwritten by other runs, other people or interrupted commands."""

import json
import os
import pty
import subprocess
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from harness import CPU, eventually, gated
from teams.helpers import provide

from batchyard import BatchyardError, InputError
from batchyard.cloud.jobs.run_job import RunJob, pool_of, stack_jobs
from batchyard.cloud.jobs.submit import Submission
from batchyard.cloud.services.batch import Batch

WRITES = {"command": "echo $BATCHYARD_RUN > outputs/id"}


def deploy(site):
    bare = CPU | {"os_image": "ubuntu-2404", "max_nodes": 1}
    pools = {
        "cpu": CPU | {"min_nodes": 2},
        "bare": bare,
        "docker": bare | {"start_task": "apt install docker"},
    }
    site.configure(pools=pools)
    site.up()


def on_cpu(spec):
    return spec | {"pool": "cpu"}


def test_a_task_that_keeps_meeting_server_errors_leaves_the_others_running(shared, monkeypatch):
    call = Batch.call

    def without_second_trial(self, method, path, body=None, query=None):
        if not path.endswith("addtaskcollection"):
            return call(self, method, path, body, query)
        others = [task for task in json.loads(body)["value"] if task["id"] != "trial-1"]
        results = call(self, method, path, {"value": others}).json()["value"] if others else []
        return Mock(json=lambda: {"value": [*results, {"taskId": "trial-1", "status": "ServerError"}]})

    with monkeypatch.context() as patch, pytest.raises(BatchyardError, match="the others go on"):
        patch.setattr(Batch, "call", without_second_trial)
        patch.setattr("batchyard.cloud.services.batch._SERVER_ERROR_PATIENCE", 0.2)
        shared.submit("half", on_cpu(gated("half")) | {"sweep": {"space": {"n": [0, 1]}}})
    run = shared.workspace().run("half")
    eventually(lambda: "started" in run.logs(task="trial-0"))
    assert shared.workspace().submit("half").id == run.id
    shared.open_gate("half")
    info = run.wait()
    assert (info.state, info.tasks, info.attempts) == ("succeeded", {"succeeded": 2}, 2)


def test_a_batch_job_without_a_record_is_shown_and_can_be_cancelled(shared, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Submission, "_write_record", Mock(side_effect=KeyboardInterrupt))
        shared.submit("bodiless", on_cpu(WRITES))
    for options in ((), ("--all",)):
        (shown,) = [run for run in shared.json("status", *options)["runs"] if run["job"] == "bodiless"]
        assert (shown["state"], shown["reason"]) == ("queued", "its submission has not finished")
    assert shared.json("cancel", "bodiless")["runs"][0]["state"] == "cancelled"
    clients = shared.workspace().clients
    assert "bodiless" not in [run.job for run in stack_jobs(clients, unfinished=True)]


def test_cancelling_other_peoples_runs_asks_at_a_terminal(shared, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    run = shared.submit("hers", on_cpu(gated("never")))
    assert run.info().submitter == "ada"
    assert " ada " in shared.batchyard("status").stdout

    def cancel(user, typed):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        monkeypatch.setitem(shared.env, "LOGNAME", user)
        done = shared.batchyard("cancel", "--all", stdin=terminal, code=None)
        os.close(keyboard), os.close(terminal)
        return done

    declined = cancel("bob", b"n\n")
    assert (declined.returncode, f"{run.id} (ada)" in declined.stderr) == (1, True)
    assert not run.info().finished
    assert (cancel("ada", b"n\n").returncode, run.state) == (0, "cancelled")
    again = shared.workspace().submit("hers")
    assert (cancel("bob", b"y\n").returncode, again.state) == (0, "cancelled")


def test_delete_names_the_runs_that_use_the_outputs_and_waits_for_them(shared):
    source = shared.finish("source", on_cpu(WRITES))
    done = shared.finish("source", resume=source)
    spec = on_cpu(gated("reader"))
    reader = shared.submit("reader", spec | {"inputs": spec["inputs"] | {"data": {"run": source.id}}})
    refusal = f"the unfinished run {reader.id} uses the outputs of {source.id}"
    assert refusal in shared.batchyard("delete", source.id, "--yes", code=2).stderr
    with pytest.raises(InputError, match=refusal):
        source.delete()
    assert [file.path for file in source.files()] == ["default/id"]

    shared.open_gate("reader")
    reader.wait()
    assert shared.json("delete", source.id, "--yes")["used_by"] == {source.id: [reader.id, done.id]}


def test_both_ends_of_a_link_do_not_start_together_and_a_stale_pin_is_warned_of(shared):
    first = shared.finish("prep", on_cpu(WRITES))
    shared.job(
        "tune", on_cpu({"command": "cat ${{ inputs.d }}/id", "inputs": {"d": {"run": "prep"}}}), declare=False
    )
    before = shared.run_ids()
    assert "'tune' reads the outputs of 'prep'" in shared.batchyard("submit", "prep", "tune", code=2).stderr
    assert shared.run_ids() == before

    newer = shared.submit("prep", on_cpu(gated("never")))
    done = shared.batchyard("submit", "tune", "--wait")
    assert f"pinned to {first.id}, though the newer run {newer.id} is unfinished" in done.stderr
    assert f"\n{first.id}\n" in done.stdout
    newer.cancel()


def test_submit_accepts_what_a_start_task_may_install_as_validate_does(shared):
    shared.job("boxed", {"command": "true", "image": "python", "pool": "docker"}, declare=False)
    assert "Nothing was submitted" in shared.batchyard("submit", "boxed", "--dry-run").stdout
    shared.job("boxed", {"command": "true", "image": "python", "pool": "bare"}, declare=False)
    assert "has no Docker" in shared.batchyard("submit", "boxed", "--dry-run", code=2).stderr


def test_a_queued_run_with_keys_of_a_newer_release_is_shown_and_a_disabled_one_explained(shared):
    blockers = [shared.submit("blocker", on_cpu(gated("never"))) for _ in range(2)]
    run, clients = shared.submit("newer", on_cpu(WRITES)), shared.workspace().clients
    definition = run.record.definition | {"description": "new", "pool": ["spot", "cpu"]}
    clients.records.save_run(run.key, run.record.model_copy(update={"definition": definition}))
    eventually(lambda: shared.json("status", "newer")["reason"] == "pool 'cpu' is at its maximum")
    assert run.id in [use["id"] for use in shared.json("top")["runs"]]
    clients.batch.disable_job(RunJob(clients, run.key).id)
    eventually(lambda: run.why().cause == "job_disabled")
    for unwanted in (run, *blockers):
        unwanted.cancel()


def kill_up_when(site, condition):
    site.cloud.inject("latency", seconds=0.3)
    command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive"]
    up = subprocess.Popen(command, cwd=site.root, env=site.env, stdout=subprocess.DEVNULL)
    eventually(condition, longest_pause=0.15)
    for process in [*psutil.Process(up.pid).children(recursive=True), up]:
        process.kill()
    up.wait()
    site.cloud.inject("clear")
    site.unlock_after_kill()


def test_no_run_is_stranded_by_a_killed_up_or_by_a_submission_that_races_one(site):
    site.job("long", gated("go"))
    site.job("quick", WRITES, declare=False)
    site.up()
    run, early, stale = site.started("long"), site.workspace(), site.workspace()
    clients = early.clients

    def is_disabled():
        return stack_jobs(clients)[run.key]["state"].startswith("disabl")

    site.configure(pools={"cpu": CPU | {"revision": 1}})
    kill_up_when(site, is_disabled)
    assert site.json("why", "long")["cause"] == "move_unfinished"

    # Another killed `up` has got as far as the Batch job of a declared job that is then withdrawn.
    job = {key: stack_jobs(clients)[run.key][key] for key in ("poolInfo", "metadata")}
    clients.batch.create_job(job | {"id": f"{clients.connection.endpoints.prefix}-gone-0123abcd-1"})
    site.configure(pools={"cpu": CPU})
    assert "An interrupted command left these runs stuck" in site.up()
    assert [(key.job, pool_of(job)) for key, job in stack_jobs(clients).items()] == [("long", "cpu")]
    assert clients.records.connection() == site.workspace().clients.connection
    eventually(lambda: run.state == "running")

    with early.prepare(["quick"]) as (racing,):
        site.configure(pools={"cpu": CPU | {"revision": 2}})
        site.up()
        raced = early.run(str(racing.submit()))
    site.open_gate("go")
    assert [each.wait(120).state for each in (run, raced, stale.submit("quick"))] == ["succeeded"] * 3


def test_two_stacks_on_one_volume_neither_overwrite_nor_erase_each_others_outputs(site):
    made = {kind: provide(site, kind, kind) for kind in ("share", "blob")}
    volumes = {k: {"type": k, "existing": {"account": found["id"], "name": k}} for k, found in made.items()}
    volumes["nfs"] = {"type": "nfs", "source": "10.20.0.4:/export"}
    site.configure(
        volumes=volumes,
        pools={"cpu": CPU | {"mounts": list(volumes), "min_nodes": 2}},
        network={"address_space": "10.20.0.0/16"},
        existing={"grant_roles": True},
    )
    folders = {kind: Path(found["folder"]) for kind, found in made.items()}
    for kind in volumes:
        spec = {"command": "echo $AZ_BATCH_POOL_ID > ${{ outputs.o }}/by", "outputs": {"o": f"{kind}/out"}}
        site.job(kind, spec)
    site.up()
    site.batchyard("wait")
    first = site.workspace()
    folders["nfs"] = next(site.project.cloud_folder.glob("storage/_nfs/*"))

    def writers():
        return {k: sorted(file.read_text() for file in f.rglob("by")) for k, f in folders.items()}

    ours = f"{first.pools()[0].id}\n"
    site.stack, site._connected = "other", False
    site.configure(existing=None)
    site.up()
    second = site.workspace()
    theirs = f"{second.pools()[0].id}\n"
    # Only nodes can see NFS, so there the run finds its folder taken, and the next id is free.
    assert (second.run("nfs").wait().state, second.run("nfs").why().cause) == ("failed", "output_taken")
    site.finish("nfs")
    assert [second.run(kind).wait().id[-2:] for kind in made] == ["-2", "-2"]
    assert writers() == {kind: sorted([ours, theirs]) for kind in volumes}

    # A run of the first release has no claim to its folder, so the folder is left alone.
    next(folders["blob"].rglob("*-2.owner")).unlink()
    assert "is not erased" in site.batchyard("delete", "share", "blob", "--yes", "--stack", "other").stderr
    assert writers() == {"share": [ours], "blob": sorted([ours, theirs]), "nfs": sorted([ours, theirs])}
