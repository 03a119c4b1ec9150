"""What `pulumi up` refuses before anything changes, whichever resources it is aimed at."""

import json
import tarfile

import pytest
from harness import CPU, REPOSITORY, gated

VOLUMES = {"scratch": {"type": "share"}, "archive": {"type": "blob"}}
UP = ("up", "--yes", "--skip-preview")


def deploy(site):
    # Soft delete adds resources that name another in `deleted_with`, which a rename must carry along.
    site.configure(volumes=VOLUMES, expires="1d", soft_delete_days=7)
    site.job("long", gated("never"))
    site.up()
    (site.root / "precious").write_text("data")
    site.workspace().upload(site.root / "precious", "archive/")
    site.started("long")


@pytest.fixture
def stack(shared):
    """The deployed stack. After the test its file is put back, and it must have lost nothing."""
    config, runs = dict(shared.config), shared.run_ids()
    yield shared
    shared.config = config
    shared.configure()
    workspace = shared.workspace()
    assert workspace.clients.volume("archive").read("precious") == b"data"
    assert shared.run_ids() == runs
    info = workspace.run("long").info()
    assert (info.state, info.attempts) == ("running", 1)


def test_a_target_does_not_get_past_the_guard(stack):
    stack.configure(volumes=VOLUMES | {"archive": {"type": "share"}}, location="eastus")
    message = stack.refused(*UP, "--target", "**Storage$**", "--target-dependents")
    assert "would delete the volume 'archive'" in message
    assert "changing batchyard:location from 'westus2' to 'eastus'" in message


def test_a_target_or_a_past_expiry_does_not_stop_a_run_or_start_both_ends_of_a_link(stack):
    run = stack.workspace().run("long").id
    stack.job("long", gated("another"))
    stack.job("prepare", {"command": "true"})
    stack.job("train", {"command": "true", "inputs": {"data": {"run": "prepare"}}})
    stack.configure(pools={"other": CPU}, expires="1s")
    try:
        message = stack.refused(*UP, "--target", "**Pool**")
    finally:
        stack.job("long", gated("never"))
    assert f"this edit would stop the unfinished run {run}" in message
    assert f"removing the pool 'cpu' would stop the unfinished run {run}" in message
    assert f"has passed, so it would stop these unfinished runs: {run}." in message
    assert "'train' reads the outputs of 'prepare', and both would start now" in message


def test_a_renamed_stack_keeps_its_names_its_data_and_its_runs(stack):
    def ids():
        return {resource.get("id") for resource in stack.state() if resource["type"].startswith("azure")}

    before = ids()
    stack.pulumi("stack", "rename", "renamed")
    stack.stack = "renamed"
    stack.configure(discard=["team", "location"])
    stack.pulumi("up", "--yes")
    assert ids() == before
    assert json.loads(stack.pulumi("stack", "output", "connection").stdout)["stack"] == "renamed"


def test_a_stack_of_an_earlier_release_can_be_refreshed_and_renamed_before_its_next_up(site):
    with tarfile.open(REPOSITORY / "tests/formats/format-1.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(site.root)
    site.pulumi("refresh", "--yes", "--skip-preview")
    site.pulumi("stack", "rename", "renamed")
    assert {operation for operation, _, _ in site.planned()} == {"update"}
