import pytest
from local.harness import BLOB_CONTRIBUTOR, alive, eventually, image, refused, shell

from batchyard.local.arm import kinds
from batchyard.local.wire import ApiError

SLEEP = "echo $$; exec sleep 600"


def scaled_by(formula):
    return {"autoScale": {"formula": formula, "evaluationInterval": "PT5M"}}


def test_a_pool_scales_up_for_a_multi_instance_task_and_back_to_zero(azure):
    formula = """
        $TargetLowPriorityNodes = max(0, $PendingTasks.GetSample(1));
        $NodeDeallocationOption = taskcompletion;
    """
    azure.pool(scaleSettings=scaled_by(formula), interNodeCommunication="Enabled")
    pool = azure.steady()
    assert pool.current_low_priority_nodes == 0
    assert "$TargetLowPriorityNodes=0" in pool.auto_scale_run.results
    azure.job()
    azure.task("t", "true", multiInstanceSettings={"numberOfInstances": 2, "coordinationCommandLine": "true"})
    place = azure.task_in("completed", "t").node_info
    assert place.node_id.endswith("_p")
    eventually(lambda: azure.batch.get_pool("pool").current_low_priority_nodes == 0)
    assert list((azure.cloud.folder / "nodes").iterdir()) == []
    with refused(404, "NodeNotFound"):
        azure.output("t")


def test_a_formula_that_lacks_samples_leaves_the_size_alone(azure):
    azure.pool(1)
    formula = "$TargetDedicatedNodes = max($PendingTasks.GetSample(TimeInterval_Hour * 24));"
    pool = azure.autoscale(formula)
    assert (pool.auto_scale_run.error.code, pool.target_dedicated_nodes) == ("InsufficientSampleData", 1)
    run = azure.batch.evaluate_pool_auto_scale("pool", {"autoScaleFormula": "$TargetDedicatedNodes = 2 + 1"})
    assert run.results == "$TargetDedicatedNodes=3;$TargetLowPriorityNodes=0;$NodeDeallocationOption=requeue"
    assert azure.batch.get_pool("pool").target_dedicated_nodes == 1


@pytest.mark.parametrize(
    ("option", "state"), [("requeue", "active"), ("terminate", "completed"), ("taskcompletion", "running")]
)
def test_what_shrinking_does_to_a_running_task(azure, option, state):
    azure.pool()
    azure.job()
    azure.task("t", SLEEP)
    [pid] = azure.printed_pids("t")
    formula = f"$TargetDedicatedNodes = 0; $NodeDeallocationOption = {option}"
    azure.autoscale(formula)
    azure.task_in(state, "t")
    assert alive(pid) == (state == "running")
    if state == "running":
        [counts] = azure.batch.list_pool_node_counts()
        assert (counts.dedicated.leaving_pool, counts.dedicated.total) == (1, 1)
        azure.batch.terminate_task("job", "t")
    eventually(lambda: azure.batch.get_pool("pool").allocation_state == "steady")
    assert list(azure.batch.list_nodes("pool")) == []


def test_deleting_a_pool_requeues_its_tasks_and_keeps_what_it_mounted(azure):
    pool = azure.pool(
        mountConfiguration=[azure.share_mount()], startTask={"commandLine": shell("sleep 600 & echo $!")}
    )
    azure.job()
    azure.task("t", f'touch "$AZ_BATCH_NODE_MOUNTS_DIR/files/kept"; {SLEEP}')
    [pid] = azure.printed_pids("t")
    daemon = int(
        b"".join(azure.batch.download_node_file("pool", azure.node_in("running").id, "startup/stdout.txt"))
    )
    assert alive(daemon)
    azure.delete(pool)
    assert (alive(pid), alive(daemon), list(azure.batch.list_pools())) == (False, False, [])
    assert azure.batch.get_task("job", "t").state == "active"
    assert azure.share.get_file_client("kept").exists()


def test_a_failed_start_task_leaves_the_node_out_of_use(azure):
    azure.pool(
        startTask={
            "commandLine": shell('test "$BATCHYARD_NODE_START_TASK" = skip && exit 7'),
            "maxTaskRetryCount": 1,
        }
    )
    info = azure.node_in("starttaskfailed").start_task_info
    assert (info.exit_code, info.retry_count, info.result) == (7, 1, "failure")


@pytest.mark.parametrize("fault", ["key", "share"])
def test_a_failed_mount_makes_the_node_unusable(azure, fault):
    changes = {
        "key": {"accountKey": "wrong"},
        "share": {"azureFileUrl": f"https://{azure.name}.file.core.windows.invalid/other"},
    }
    azure.pool(mountConfiguration=[azure.share_mount(**changes[fault])])
    assert [error.code for error in azure.node_in("unusable").errors] == ["MountConfigurationError"]
    assert (
        azure.batch.get_pool("pool").mount_configuration[0].azure_file_share_configuration.account_key is None
    )


def test_a_blob_mount_by_identity_needs_the_role(azure):
    identity = azure.put(kinds.IDENTITY, resourceName="nodes")
    mount = {
        "accountName": azure.name,
        "containerName": "blobs",
        "relativeMountPath": "data/in",
        "identityReference": {"resourceId": identity["id"]},
    }
    definition = {
        "identity": {"type": "UserAssigned", "userAssignedIdentities": [identity["id"]]},
        "mountConfiguration": [{"azureBlobFileSystemConfiguration": mount}],
    }
    azure.pool(name="early", **definition)
    azure.node_in("unusable", "early")
    azure.assign(BLOB_CONTRIBUTOR, azure.container, identity["outputs"]["principalId"])
    azure.pool(**definition)
    azure.blobs.upload_blob("b", b"content")
    azure.job()
    azure.task("t", 'cat "$AZ_BATCH_NODE_MOUNTS_DIR/data/in/b"')
    azure.task_in("completed", "t")
    assert azure.output("t") == "content"


def test_a_pool_is_put_again_only_at_zero_nodes(azure):
    azure.pool(1)
    azure.steady()
    with pytest.raises(ApiError, match=r"PropertyCannotBeUpdated.*taskSlotsPerNode"):
        azure.pool(1, operation="update", taskSlotsPerNode=2)
    with pytest.raises(ApiError, match="PropertyCannotBeUpdated"):
        azure.pool(2, operation="update")
    azure.resize(targetDedicatedNodes=0)
    azure.pool(0, operation="update", taskSlotsPerNode=2)
    assert azure.batch.get_pool("pool").task_slots_per_node == 2


def test_refused_pools(azure):
    mount = azure.share_mount()
    cases = {
        "AutoScalingFormulaSyntaxError": {"scaleSettings": scaled_by("$TargetDedicatedNodes = ceil(1.5)")},
        "evaluationInterval": {
            "scaleSettings": {"autoScale": {"formula": "a = 1", "evaluationInterval": "PT1M"}}
        },
        "1 to 16 slots": {"taskSlotsPerNode": 17},
        "needs batch.node.ubuntu 22.04": {"deploymentConfiguration": image(sku="2204")},
        "no longer supported": {"deploymentConfiguration": image("2004", "batch.node.ubuntu 20.04")},
        "larger than 32768": {"startTask": {"commandLine": "x" * 32768}},
        "at most 10": {"mountConfiguration": [azure.share_mount(str(number)) for number in range(11)]},
        "exactly one kind": {"mountConfiguration": [{**mount, "nfsMountConfiguration": {}}]},
        "overlaps": {"mountConfiguration": [mount, mount]},
        "within the mounts directory": {"mountConfiguration": [azure.share_mount("../up")]},
        "followed by the share": {
            "mountConfiguration": [azure.share_mount(azureFileUrl="https://a.file.core.windows.invalid/")]
        },
    }
    for reason, changes in cases.items():
        with pytest.raises(ApiError, match=reason):
            azure.pool(**changes)
    assert list(azure.batch.list_pools()) == []
