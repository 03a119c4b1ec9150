"""What a job sees on its node, and what can be read of it afterwards."""

import json

import pytest
from harness import CPU, gpus_on_this_machine

AWKWARD = "a 'b' \"c\" $HOME `id` $(id) \\ * \n; é"
SHOW_ENV = "import json, os, sys; print(json.dumps({'argv': sys.argv[1:], **os.environ}))"
# Links as Linux stores them on an SMB share.
LINKS = """
open("outputs/epoch9", "w").write("weights")
for name, target in {"last": "epoch9", "abs": "/mnt/fsmounts/runs/" + __import__("os").environ["BATCHYARD_OUTPUT_DEFAULT"].split("/runs/")[-1] + "/last", "gone": "../x"}.items():
    open(f"outputs/{name}", "w").write(f"XSym\\n{len(target):04}\\n{'0' * 32}\\n{target}\\n".ljust(1067))
"""


def deploy(site):
    volumes = {"scratch": {"type": "share"}, "blobs": {"type": "blob"}}
    pools = {
        "cpu": CPU
        | {"max_nodes": 4, "mounts": list(volumes), "start_task": "touch $AZ_BATCH_NODE_SHARED_DIR/ran"},
        "gpu": {"vm_size": "standard_nc4as_t4_v3", "min_nodes": 1, "max_nodes": 1, "spot": True},
    }
    site.configure(volumes=volumes, pools=pools, overrides={"sees": {"params": {"epochs": "10"}}})
    jobs = {
        "sees": {
            "command": """python show.py ${{ params.text }} "<${{ params.text }}>" '${{ params.epochs }}' '$${{ x }}'""",
            "params": {"text": AWKWARD, "epochs": 3, "fast": True},
            "env": {"PLAIN": "$HOME", "FILLED": "${{ outputs.model }}/x", "NUMBER": 1},
            "outputs": ["model"],
        },
        "listed": {
            "command": ["python", "show.py", "$HOME;", "${{ params.text }}"],
            "params": {"text": AWKWARD},
        },
        "writes": {
            "command": "mkdir ${{ outputs.model }}/deep; echo m > ${{ outputs.model }}/deep/w.pt; : > outputs/empty\n"
            "echo b > ${{ outputs.books }}/b.txt; echo c > ${{ outputs.cache }}/c.txt\n"
            "head -c 9000000 /dev/urandom | tee outputs/big | cksum; test ! -e $AZ_BATCH_NODE_SHARED_DIR/ran",
            "outputs": {
                "model": None,
                "books": "blobs/books",
                "cache": {"path": "scratch/hf", "shared": True},
            },
        },
        "flaky": {"command": "echo try $BATCHYARD_ATTEMPT; ! mkdir outputs/first 2>/dev/null", "retries": 2},
        "slow": {"command": "trap 'echo saved; exit' TERM; sleep 100 & wait", "max_duration": "2s"},
        "late": {"command": "sleep 100", "deadline": "3s"},
        "linked": {"command": "python links.py"},
        "prepared": {"setup": "echo preparing; touch ready", "command": "ls"},
        "unprepared": {"setup": "echo no dice >&2; false | cat", "command": "echo never"},
        "unmet": {"requirements": ["./absent-package"], "command": "echo never"},
        "clean": {"command": "python -c 'import pulumi'"},
    }
    for name, spec in jobs.items():
        site.job(
            name,
            spec | {"pool": "cpu"},
            {"show.py": SHOW_ENV, "links.py": LINKS} if name == "linked" else {"show.py": SHOW_ENV},
        )
    site.job("wants-gpu", {"command": "echo $BATCHYARD_GPUS", "pool": "gpu"})
    assert "start_task of pool 'cpu' is skipped" in site.up()
    site.batchyard("wait", code=1, job_traceback=True)


@pytest.fixture
def run(shared):
    return shared.workspace().run


def test_values_reach_the_command_as_text(run):
    seen = json.loads(run("sees").logs())
    assert seen["argv"] == [AWKWARD, f"<{AWKWARD}>", "10", "${{ x }}"]
    assert seen["FILLED"] == seen["BATCHYARD_OUTPUT_MODEL"] + "/x"
    expected = {"PLAIN": "$HOME", "NUMBER": "1", "BATCHYARD_PARAM_FAST": "true", "BATCHYARD_ATTEMPT": "1"}
    assert expected.items() | {("BATCHYARD_RUN", run("sees").id)} <= seen.items()
    assert not [name for name in seen if name.startswith(("PULUMI_", "BATCHYARD_LOCAL_TOKEN"))]
    assert json.loads(run("listed").logs())["argv"] == ["$HOME;", AWKWARD]
    assert run("sees").info().params["epochs"] == 10


def test_outputs_are_kept_where_the_job_says(shared, run):
    writes = run("writes")
    assert writes.info().outputs["books"] == f"blobs/books/writes/{writes.id}"
    assert writes.info().outputs["cache"] == "scratch/hf"
    paths = ["books/b.txt", "cache/c.txt", "default/big", "default/empty", "model/deep/w.pt"]
    assert sorted(file.path for file in writes.files()) == paths
    shared.batchyard("download", "writes", "--to", "all")
    assert shared.run("sh", "-c", "cksum < all/default/big").stdout == writes.logs()
    shared.batchyard("download", "writes", "model/deep/w.pt", "--to", "one")
    assert (shared.root / "one/w.pt").read_text() == "m\n"
    assert "Did you mean 'model'?" in shared.batchyard("ls", "writes", "modle", code=2).stderr
    assert "Did you mean 'writes'?" in shared.batchyard("logs", "write", code=2).stderr


def test_a_download_overwrites_nothing_that_differs_without_force(shared):
    command = ["download", "writes", "model", "--to", "models"]
    assert shared.json(*command)["copied"] == ["deep/w.pt"]
    assert shared.json(*command)["copied"] == []
    (mine := shared.root / "models/deep/w.pt").write_text("x\n")
    assert "--force" in shared.batchyard(*command, code=2).stderr
    assert mine.read_text() == "x\n"
    shared.batchyard(*command, "--force")
    assert mine.read_text() == "m\n"


@pytest.mark.parametrize("volume", ["scratch", "blobs"])
def test_an_upload_overwrites_nothing_that_differs_without_force(shared, tmp_path, volume):
    (tmp_path / "a/b").mkdir(parents=True)
    (file := tmp_path / "a/b/c d#%.txt").write_text("one")
    (tmp_path / "a/big").write_bytes(b"x" * 9_000_000)
    command = ["upload", tmp_path / "a", f"{volume}/up/here"]
    assert shared.json(*command)["copied"] == ["up/here/b/c d#%.txt", "up/here/big"]
    file.write_text("two")
    assert "up/here/b/c d#%.txt" in shared.batchyard(*command, code=2).stderr
    assert shared.json(*command, "--force")["copied"] == ["up/here/b/c d#%.txt"]
    assert "no '..'" in shared.batchyard("upload", file, f"{volume}/../runs/x", code=2).stderr


def test_a_link_in_an_output_downloads_as_its_file(shared):
    assert (
        "'default/gone' is a link to no file"
        in shared.batchyard("download", "linked", "default", "--to", "linked").stderr
    )
    assert {p.name: p.read_text() for p in shared.root.glob("linked/[!.]*")} == dict.fromkeys(
        ["abs", "epoch9", "last"], "weights"
    )


def test_a_retry_keeps_the_outputs_and_each_attempts_log(run):
    flaky = run("flaky")
    assert (flaky.state, flaky.info().attempts) == ("succeeded", 2)
    assert flaky.logs(attempt=1) == "try 1\nbatchyard: the command exited with code 1\n"
    assert flaky.logs() == "try 2\n"


def test_time_limits_end_a_run_and_say_so(run):
    slow, late = run("slow").info(), run("late").info()
    assert (slow.state, slow.exit_code, "max_duration" in slow.reason) == ("failed", 124, True)
    assert run("slow").logs().startswith("saved\n")
    assert (late.state, late.reason) == ("failed", "the run reached its deadline")


def test_setup_runs_first_with_a_log_of_its_own(run):
    assert run("prepared").logs(setup=True) == "preparing\n"
    assert run("prepared").logs().split() == ["outputs", "ready", "show.py"]
    assert run("unprepared").info().reason == "setup exited with code 1"
    assert run("unprepared").log_tail() == "no dice"
    assert run("unmet").info().reason == "installing the requirements exited with code 1"
    assert "absent-package" in run("unmet").log_tail()


def test_a_job_does_not_see_batchyards_own_packages(run):
    assert "No module named 'pulumi'" in run("clean").logs()


def test_a_fixed_pool_keeps_its_node_and_a_missing_gpu_is_a_notice_here(shared, run):
    pool = next(pool for pool in shared.workspace().pools() if pool.name == "gpu")
    assert (pool.vm_size, pool.spot, pool.nodes) == ("Standard_NC4as_T4_v3", True, {"idle": 1})
    assert run("wants-gpu").state == "succeeded"
    log, has_gpu = run("wants-gpu").logs(), gpus_on_this_machine() > 0
    assert (log.splitlines()[-1], "nvidia-smi finds 0" in log) == (str(int(has_gpu)), not has_gpu)
