"""The real Pulumi engine, driving the stand-in provider."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from batchyard.local.arm import kinds
from batchyard.local.arm.client import call
from batchyard.local.arm.provider import Provider
from batchyard.local.wire import ApiError

PROGRAM = """
import os
import pulumi
import pulumi_azure_native as azure
from pulumi_azure_native import authorization, batch, managedidentity, resources, storage

provider = azure.Provider("local", location="West Europe", opts=pulumi.ResourceOptions(version="0.0.1-local"))
here, ask = pulumi.ResourceOptions(provider=provider), pulumi.InvokeOptions(provider=provider)
group = resources.ResourceGroup("group", opts=here)
within = {"resource_group_name": group.name, "opts": pulumi.ResourceOptions(parent=group)}
store = storage.StorageAccount("store", kind="StorageV2", sku={"name": "Standard_LRS"}, **within)
share = storage.FileShare("files", account_name=store.name, **within)
hidden = {"note": pulumi.Output.secret("hush!")}
storage.BlobContainer("blobs", account_name=store.name, metadata=hidden, **within)
identity = managedidentity.UserAssignedIdentity("nodes", **within)
account = batch.BatchAccount("batch", allowed_authentication_modes=[batch.AuthenticationMode.AAD], **within)
authorization.RoleAssignment(
    "role",
    scope=account.id,
    principal_id=authorization.get_client_config(opts=ask).object_id,
    role_definition_id="/providers/Microsoft.Authorization/roleDefinitions/6aaa78f1-f7de-44ca-8722-c64a23943cae",
    opts=here,
)
keys = storage.list_storage_account_keys_output(store.name, resource_group_name=group.name, opts=ask)
mount = {
    "account_name": store.name,
    "account_key": pulumi.Output.secret(keys.keys[0].value),
    "azure_file_url": pulumi.Output.concat(store.primary_endpoints.file, share.name),
    "relative_mount_path": "files",
}
batch.Pool(
    "pool",
    pool_name=os.environ["POOL"],
    account_name=account.name,
    vm_size="Standard_NC4as_T4_v3",
    identity={"type": batch.PoolIdentityType.USER_ASSIGNED, "user_assigned_identities": [identity.id]},
    deployment_configuration={"virtual_machine_configuration": {
        "image_reference": {"publisher": "microsoft-dsvm", "offer": "ubuntu-hpc", "sku": "2404"},
        "node_agent_sku_id": "batch.node.ubuntu 24.04",
    }},
    mount_configuration=[{"azure_file_share_configuration": mount}],
    scale_settings={"fixed_scale": {"target_dedicated_nodes": 1}},
    **within,
)
for name, value in {"endpoint": account.account_endpoint, "group": group.name, "store": store.name}.items():
    pulumi.export(name, value)
pulumi.export("share", share.id)
"""


@pytest.fixture
def pulumi(own_cloud):
    executable = shutil.which("pulumi")
    if executable is None:
        pytest.skip("needs the Pulumi CLI on PATH")
    project = own_cloud.folder.parent
    (project / "state").mkdir(parents=True)
    (project / "Pulumi.yaml").write_text("name: trial\nruntime: python\n")
    (project / "__main__.py").write_text(PROGRAM)
    own_cloud.install_provider(project / "home")
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")},
        "PULUMI_HOME": str(project / "home"),
        "PULUMI_BACKEND_URL": "file://./state",
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }

    def run(command, pool="one"):
        arguments = [executable, "--non-interactive", *command.split()]
        env = {**environment, "POOL": pool}
        done = subprocess.run(arguments, cwd=project, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "warning" not in done.stdout + done.stderr
        return done.stdout

    run("stack init dev")
    return run


def test_the_life_of_a_stack(own_cloud, pulumi):
    pulumi("up --yes")
    outputs = json.loads(pulumi("stack output --json"))
    assert outputs["endpoint"].endswith(".westeurope.batch.azure.invalid")
    account = {"resourceGroupName": outputs["group"], "accountName": outputs["store"]}
    key = call(own_cloud, "listStorageAccountKeys", account)["keys"][0]["value"]
    state = pulumi("stack export")
    assert [text for text in (key, "hush!", "127.0.0.1") if text in state] == []

    own_cloud.stop()
    pulumi("refresh --yes --skip-preview --expect-no-changes")

    call(own_cloud, "delete", {"id": outputs["share"]})
    pulumi("refresh --yes --skip-preview")
    steps = json.loads(pulumi("preview --json --show-replacement-steps", pool="two"))["steps"]
    assert sorted((step["urn"].split("::")[-1], step["op"]) for step in steps if step["op"] != "same") == [
        ("files", "create"),
        ("pool", "create-replacement"),
        ("pool", "delete-replaced"),
        ("pool", "replace"),
    ]
    assert next(step["op"] for step in steps if step["urn"].endswith("::pool")) == "delete-replaced"

    pulumi("destroy --yes --skip-preview")
    assert [*(own_cloud.folder / "storage").iterdir(), *(own_cloud.folder / "nodes").iterdir()] == []


def urn(token):
    return f"urn:pulumi:dev::trial::parent:index:Type${token}::thing"


def test_check_reports_every_fault_by_its_path(own_cloud):
    inputs = {
        "resourceGroupName": "group",
        "poolName": "a.b",
        "taskSlotsPerNode": 1.5,
        "interNodeCommunication": "yes",
        "mountConfiguration": [{"nfsMountConfiguration": {"source": "s", "path": "p"}}],
    }
    _, faults = Provider(own_cloud).check(urn(kinds.POOL.token), {}, inputs, b"seed")
    assert {path for path, _ in faults} == {
        "accountName",
        "poolName",
        "taskSlotsPerNode",
        "interNodeCommunication",
        "mountConfiguration[0].nfsMountConfiguration.path",
        "mountConfiguration[0].nfsMountConfiguration.relativeMountPath",
    }


@pytest.mark.parametrize(("named", "delete_first"), [({}, False), ({"resourceGroupName": "mine"}, True)])
def test_only_an_explicit_name_is_deleted_before_it_is_replaced(own_cloud, named, delete_first):
    provider, group = Provider(own_cloud), urn(kinds.RESOURCE_GROUP.token)
    old, _ = provider.check(group, {}, {"location": "West Europe", **named}, b"1")

    def change(**inputs):
        new, _ = provider.check(group, old, {**inputs, **named}, b"2")
        return provider.diff(group, kinds.RESOURCE_GROUP.resource_id(old), old, new)

    tagged, moved = change(location="westeurope", tags={"a": "b"}), change(location="eastus")
    assert (tagged.changed, tagged.replacing) == (["tags"], [])
    assert (moved.replacing, moved.delete_first) == (["location"], delete_first)


def test_what_the_provider_does_not_know_is_refused_by_name(own_cloud):
    provider = Provider(own_cloud)
    with pytest.raises(ApiError, match="azure-native:compute:Disk"):
        provider.check(urn("azure-native:compute:Disk"), {}, {}, b"")
    with pytest.raises(ApiError, match="azure-native:compute:getDisk"):
        provider.invoke("azure-native:compute:getDisk", {})
    foreign = "/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/real"
    with pytest.raises(ApiError, match="state that it did not make"):
        provider.delete(urn(kinds.RESOURCE_GROUP.token), foreign)
    with pytest.raises(ApiError, match="state that it did not make"):
        provider.read(urn(kinds.RESOURCE_GROUP.token), foreign, {})
    assert own_cloud.running() is None
