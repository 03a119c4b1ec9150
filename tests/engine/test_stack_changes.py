"""Edits to a deployed stack, and its end."""

import pytest
from harness import CPU, eventually, gated, processes_under


@pytest.mark.live
def test_changing_mounts_moves_the_unfinished_run_and_leaves_the_finished_one(site):
    site.job("done", {"command": "echo once"})
    site.job("going", gated("go", before='echo "started in $AZ_BATCH_POOL_ID"'))
    site.up()
    site.batchyard("wait", "done")
    going, runs, old_pool = site.started("going"), site.run_ids(), site.workspace().pools()[0].id

    volumes = site.config["volumes"] | {"extra": {"type": "blob"}}
    site.configure(volumes=volumes, pools={"cpu": CPU | {"mounts": ["scratch", "extra"]}})
    preview = site.pulumi("preview").output
    assert f"These runs will restart on the new one: {going.id}\n" in preview
    site.up()
    site.open_gate("go")
    site.batchyard("wait")

    new_pool = site.workspace().pools()[0].id
    assert new_pool != old_pool
    assert going.logs(attempt=1) == f"started in {old_pool}\n"
    assert going.logs() == f"started in {new_pool}\nfinished\n"
    assert site.run_ids() == runs
    assert site.json("status", "done")["attempts"] == 1
    assert [r["id"].rpartition("/")[2] for r in site.state() if r["type"].endswith("batch:Pool")] == [
        new_pool
    ]


@pytest.mark.live
def test_edits_that_would_delete_data_are_refused(site, tmp_path):
    site.deploy()
    (tmp_path / "precious").write_text("data")
    site.batchyard("upload", tmp_path / "precious", "scratch/")
    before, config = [r["urn"] for r in site.state()], dict(site.config)

    site.configure(target="local" if site.live else "azure")
    assert "target never changes" in site.refused()
    site.configure(**config)
    site.configure(
        volumes={"work": {"type": "share"}}, pools={"cpu": CPU | {"mounts": ["work"]}}, team="other"
    )
    message = site.refused()
    assert "would delete the volume 'scratch'" in message
    assert "changing batchyard:team" in message
    assert sorted(r["urn"] for r in site.state()) == sorted(before)
    assert site.json("upload", tmp_path / "precious", "scratch/")["unchanged"] == ["precious"]

    site.job("after", {"command": "echo moved"})
    site.configure(discard=["scratch", "team"])
    site.up()
    site.batchyard("wait", "after")
    shares = {r["id"].rpartition("/")[2] for r in site.state() if r["type"].endswith("FileShare")}
    assert shares == {"runs", "work"}


@pytest.mark.live
def test_a_pool_grows_from_zero_and_returns_and_the_results_stay(site):
    site.deploy()
    (pool,) = site.json("status")["pools"]
    assert (pool["nodes"], pool["target_nodes"]) == ({}, 0)

    site.job("work", gated("go", before="echo started; echo partial > outputs/early.txt"))
    site.up()
    run = site.started("work")
    (node,) = site.json("nodes")
    assert (node["state"], node["runs"], node["pool"]) == ("running", [run.id], "cpu")
    assert site.json("ls", "work") == [{"path": "default/early.txt", "size": 8}]
    site.batchyard("wait", "--timeout", "1s", code=1)

    site.configure(pools={"cpu": CPU | {"max_nodes": 3}})
    assert "replaced" not in site.up()
    site.open_gate("go")
    (after,) = site.json("wait", "--pools")["pools"]
    assert (after["id"], after["max_nodes"], after["nodes"]) == (pool["id"], 3, {})
    assert site.json("status", "work")["attempts"] == 1
    assert site.batchyard("logs", "work").stdout == "started\nfinished\n"
    site.batchyard("download", "work", "--to", "got")
    assert (site.root / "got/default/early.txt").read_text() == "partial\n"
    assert node["id"] in site.json("nodes", "--start-log", "cpu")


@pytest.mark.live
def test_destroy_under_a_running_job_leaves_nothing_and_up_works_again(site):
    site.job("long", gated("go", before="setsid sleep 1000 & echo started"))
    site.up()
    site.started("long")
    nodes = site.project.cloud_folder / "nodes"
    assert site.live or processes_under(nodes)

    assert "warning" not in site.pulumi("destroy", "--yes", "--skip-preview").output
    assert site.state() == []
    assert processes_under(nodes) == []
    assert "not deployed" in site.batchyard("status", code=1).stderr

    site.up()
    site.open_gate("go")
    site.batchyard("wait")
    assert site.json("status", "long")["attempts"] == 1


def test_bad_input_names_the_line_and_creates_nothing(site):
    site.job("typo", {"command": "true", "retrys": 2})
    assert (
        "jobs/typo/job.yaml:1: retrys: unknown key. Did you mean 'retries'?"
        in site.batchyard("demo", code=2).stderr
    )
    assert not site.project.work_folder.exists()
    assert "jobs/typo/job.yaml:1: retrys: unknown key" in site.refused()
    assert {r["type"] for r in site.state()} <= {"pulumi:pulumi:Stack"}

    site.job("typo", {"command": "true", "inputs": {"data": "scratch/absent"}})
    assert "there is nothing at scratch/absent" in site.refused()
    assert site.json("status")["runs"] == []
    assert site.json("nodes") == []


def test_a_seed_is_synced_before_jobs_and_spares_other_files(site, tmp_path):
    data = site.root / "data"
    (data / "sub dir").mkdir(parents=True)
    for name in ("keep", "gone", "sub dir/é.csv"):
        (data / name).write_text(name)
    volumes = {"blobs": {"type": "blob", "seed": "data/"}, "files": {"type": "share", "seed": "data"}}
    site.configure(volumes=volumes, pools={"cpu": CPU | {"mounts": list(volumes)}})
    listing = 'for v in ${{ inputs.a }} ${{ inputs.b }}; do cd "$v"; grep -r . . | LC_ALL=C sort; done'
    site.job("read", {"command": listing, "inputs": {"a": "blobs", "b": "files"}})
    site.up()
    site.batchyard("wait")
    assert (
        site.workspace().run("read").logs() == "./gone:gone\n./keep:keep\n./sub dir/é.csv:sub dir/é.csv\n" * 2
    )

    (tmp_path / "mine").write_text("mine")
    for volume in volumes:
        site.workspace().upload(tmp_path / "mine", volume)
    (data / "gone").unlink()
    (data / "keep").write_text("KEEP")
    site.job("again", {"command": listing, "inputs": {"a": "blobs", "b": "files"}})
    site.up()
    site.batchyard("wait")
    assert (
        site.workspace().run("again").logs()
        == "./keep:KEEP\n./mine:mine\n./sub dir/é.csv:sub dir/é.csv\n" * 2
    )
    assert len(site.run_ids()) == 2  # new data is no new definition


def test_a_pool_with_nodes_in_a_network_is_rescaled_in_place_and_replaced_by_a_revision(site):
    site.configure(network={"address_space": "10.20.0.0/16"}, pools={"cpu": CPU | {"min_nodes": 1}})
    site.up()
    (node,) = eventually(lambda: site.workspace().nodes())
    site.configure(pools={"cpu": CPU | {"min_nodes": 1, "max_nodes": 5}})
    site.up()
    assert [found.id for found in site.workspace().nodes()] == [node.id]
    site.configure(pools={"cpu": CPU | {"min_nodes": 1, "revision": 1}})
    assert "The pool 'cpu' will be replaced" in site.pulumi("preview").output
