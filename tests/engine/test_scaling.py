"""Changes of size and expiry reach a busy pool, through Batch and never as an update of the whole pool."""

import json

from harness import CPU, eventually, gated

# Ask the provider what a preview would print, which is far cheaper than a preview.
DIFF = """
import json, sys
from batchyard.components.runs import RunsProvider
RunsProvider().diff("runs", *map(json.loads, sys.argv[1:]))
"""


def test_up_rescales_a_resizing_pool_from_what_exists_and_kills_nothing(site):
    site.deploy()
    run = site.submit("work", gated("go"))
    site.started("work")
    clients = site.workspace().clients
    batch, pool_id = clients.batch, clients.connection.pools["cpu"].id
    formula = batch.pool(pool_id)["autoScaleFormula"]

    # As a killed `up` might leave it: no formula, and a shrink that lasts as long as the task.
    assert batch.scale_pool(pool_id, "disableautoscale")
    shrink = {"targetDedicatedNodes": 0, "nodeDeallocationOption": "taskcompletion"}
    eventually(lambda: batch.scale_pool(pool_id, "resize", shrink))
    assert "its autoscale formula is not the stack's" in site.up()
    assert batch.pool(pool_id)["autoScaleFormula"] == formula

    site.configure(pools={"cpu": CPU | {"min_nodes": 1, "max_nodes": 1}}, tags={"phase": "two"})
    assert "the pools keep their old size limits" in site.up("--target", "**batch:Pool::*")
    assert "warning" not in site.up("--refresh")
    pool = batch.pool(pool_id)
    assert (pool["enableAutoScale"], pool["targetDedicatedNodes"]) == (False, 1)
    site.open_gate("go")
    info = run.wait()
    assert (info.state, info.attempts) == ("succeeded", 1)


def test_a_preview_says_why_a_pool_is_replaced_and_that_no_spare_one_is_left(site):
    volumes = site.config["volumes"] | {"data": {"type": "blob"}}
    site.configure(volumes=volumes, pools={"cpu": CPU | {"mounts": ["scratch", "data"]}})
    site.deploy()
    run = site.submit("work", gated("go"))
    (now,) = (found["outputs"] for found in site.state() if found["type"].endswith(":Runs"))
    pools, (former,) = json.loads(now["pools"]), now["ids_without_blob_caching"]
    assert (now["pool_quota"], former != pools["cpu"]["id"]) == (100, True)

    def with_id(pool_id, **changes):
        return json.dumps(now | {"pools": json.dumps({"cpu": pools["cpu"] | {"id": pool_id}}), **changes})

    upgrade = site.python(DIFF, with_id(former), with_id("new", pool_quota=2)).stderr
    assert "because its blob volumes need new mount options" in upgrade
    assert (f"restart on the new one: {run.id}" in upgrade, "Quota" in upgrade) == (True, False)
    edit = site.python(DIFF, json.dumps(now), with_id("new", pool_quota=1)).stderr
    assert "the account may have 1, and this update makes 1 beside the 1 that it has" in edit
    assert "mount options" not in edit
