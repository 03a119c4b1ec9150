"""What Azure does not document. Locally these hold by construction; with BATCHYARD_LIVE=1 they settle it."""

import pytest
from harness import CPU, LIVE, eventually, gated, gpus_on_this_machine

pytestmark = pytest.mark.live


def deploy(site):
    volumes = {"scratch": {"type": "share"}, "one": {"type": "blob"}, "two": {"type": "blob"}}
    pools = {"cpu": CPU | {"multi_node": True, "mounts": list(volumes)}}
    pools["gpu"] = {"vm_size": "Standard_NC4as_T4_v3", "max_nodes": 1, "spot": True}
    site.configure(volumes=volumes, pools=pools)
    site.up()


def test_an_unprivileged_job_can_use_every_mount_and_its_open_log_is_readable(shared):
    write = "touch job.txt; echo 1 > ${{ outputs.a }}/f; echo 2 > ${{ outputs.b }}/f; ln -s f outputs/link; rm outputs/link; cp -p job.txt outputs/; rm outputs/job.txt; echo started"
    run = shared.submit(
        "mounts", gated("mounts", before=write) | {"pool": "cpu", "outputs": {"a": "one", "b": "two"}}
    )
    shared.started("mounts")
    assert (run.state, [file.path for file in run.files()]) == ("running", ["a/f", "b/f"])
    shared.open_gate("mounts")
    assert run.wait().state == "succeeded"


def test_a_multi_node_pool_grows_from_zero_keeps_its_detached_runners_and_returns_to_zero(shared):
    command = "sleep 2; echo $BATCHYARD_NODE_RANK $AZ_BATCH_NODE_ID"
    run = shared.finish(
        "pair", {"pool": "cpu", "nodes": 2, "distribution": "mpi" if LIVE else "custom", "command": command}
    )
    (first, here), (second, there) = (run.logs(rank=rank).split() for rank in (0, 1))
    assert (first, second, here != there) == ("0", "1", True)
    eventually(lambda: not [node for node in shared.workspace().nodes() if node.pool == "cpu"])


def test_exit_conditions_let_trials_go_on_and_then_end_the_job(shared):
    sweep = {"space": {"n": list(range(5))}, "parallel": 1, "max_failures": 1}
    run = shared.finish("doomed", {"pool": "cpu", "command": "false", "sweep": sweep}, state="failed")
    assert run.info().tasks == {"failed": 2, "skipped": 3}


def test_the_default_image_gives_a_t4_job_its_gpu_in_a_container(shared):
    live = {"image": "nvidia/cuda:12.8.0-base-ubuntu24.04", "setup": "nvidia-smi"} if LIVE else {}
    run = shared.finish("gpu", {"pool": "gpu", "command": "echo gpus=$BATCHYARD_GPUS", **live})
    has_gpu = LIVE or gpus_on_this_machine() > 0
    assert (run.log_tail(1), "nvidia-smi finds 0" in run.logs()) == (f"gpus={int(has_gpu)}", not has_gpu)
