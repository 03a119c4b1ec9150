"""`batchyard doctor` against the local cloud, before and after `pulumi up`."""

import re

import pytest
import requests
from harness import CPU
from teams.helpers import stored

import batchyard
from batchyard.cli.local import _FAULTS
from batchyard.local import faults
from batchyard.local.arm import kinds
from batchyard.local.arm.client import call
from batchyard.local.wire import ApiError

GPU = {"vm_size": "Standard_NC4as_T4_v3", "max_nodes": 1}
WAITING = dict.fromkeys(("batch access", "pool quota", "pool gpu: cores", "pool gpu: image"), "unknown")


def examine(site):
    return {check.name: check for check in batchyard.doctor(site.stack, project=site.root)}


def troubles(checks):
    """In this process, Pulumi is not pointed at the local backend, which is always a warning."""
    return {name: c.state for name, c in checks.items() if c.state != "ok" and name != "pulumi login"}


def declare(site):
    site.configure(pools={"gpu": GPU})
    site.job("train", {"command": "true"})


def files(site):
    """Every file of the project, volumes included, but for the server's own: its pools keep their clocks there."""
    passing = re.compile(r"server\.|state\.db|port$|.*\.lock$")
    return {p: p.read_bytes() for p in site.root.rglob("*") if p.is_file() and not passing.match(p.name)}


def test_before_the_first_up_each_fault_fails_its_own_check(site):
    declare(site)
    before = files(site)
    assert troubles(examine(site)) == WAITING
    assert {
        p: data for p, data in files(site).items() if site.project.cloud_folder not in p.parents
    } == before
    for fault, expected in {
        "subscription-disabled": {"subscription": "failed"},
        "unregistered": {"providers": "warning"},
        "contributor": {"role assignments": "failed"},
        "reader": {"rights": "failed", "role assignments": "failed"},
        "no-region": {"region": "failed"}
        | dict.fromkeys(("batch accounts", "names", "pool gpu: size"), "unknown"),
        "account-quota": {"batch accounts": "failed"},
        "name-taken": {"names": "failed"},
        "no-gpu-sizes": {"pool gpu: size": "failed"},
        "sizes-retired": {"pool gpu: size": "failed"},
    }.items():
        site.cloud.inject(fault)
        assert troubles(examine(site)) == WAITING | expected, fault
        site.cloud.inject("clear")
    site.cloud.inject("management-errors")
    assert troubles(examine(site)) == {"subscription": "unknown", "the rest": "unknown"}
    site.batchyard("local", "fault", "signed-out")
    assert re.search(
        r"failed +sign-in .*expired.*\n +-> Run `az login`", site.batchyard("doctor", code=1).stdout
    )


def test_an_existing_account_is_checked_before_the_first_up(site):
    declare(site)
    family = ["--family", "standardNCADSA100v4Family", "--cores", "24", "--pools", "0"]
    account = site.json("local", "provide", "batch-account", "gpus", *family)["id"]
    group = site.cloud.provide("resource-group", "ours")["id"]
    volumes = {
        name: {"type": kind, "existing": {"account": site.cloud.provide(kind, name)["id"], "name": name}}
        for name, kind in (("texts", "blob"), ("notes", "share"))
    }
    secret = site.cloud.provide("secret", "token")
    site.configure(
        existing={"batch_account": account, "resource_group": group, "registry": site.cloud.provide("registry", "images")["id"]},
        volumes=volumes | {"gone": {"type": "blob", "existing": volumes["texts"]["existing"] | {"name": "gone"}}},
        secrets={"TOKEN": {"key_vault": secret["url"], "vault_id": secret["id"]}},
        network={"subnet": site.cloud.provide("subnet", "campus")["id"]},
    )  # fmt: skip
    site.cloud.inject("account-quota")
    checks = examine(site)
    assert troubles(checks) == {
        "role assignments": "unknown",
        "volumes.gone.existing": "failed",
        "batch access": "failed",
        "pool quota": "failed",
        "pool gpu: cores": "failed",
        "pool gpu: image": "unknown",
    }
    assert "Standard_NC24ads_A100_v4 (A100 80 GB, spot: false)" in checks["pool gpu: cores"].remedy
    with pytest.raises(ApiError, match="SubscriptionQuotaExceeded"):
        inputs = {"resourceGroupName": "ours", "accountName": "another"}
        call(site.cloud, "create", {"token": kinds.BATCH_ACCOUNT.token, "stack": "", "inputs": inputs})


def test_an_invalid_job_is_a_failed_check(site):
    site.job("train", {"comand": "true"})
    first, *_, last = site.json("doctor", code=1)["checks"]
    assert (first["name"], first["state"], last["state"]) == ("files", "failed", "unknown")
    assert list(first) == ["name", "state", "detail", "remedy"]
    assert "job.yaml:1" in first["detail"]


def test_a_deployed_stack_passes_changes_nothing_and_keeps_its_names_when_renamed(site):
    site.deploy()
    site.cloud.requests(reset=True)
    before = files(site), stored(site, "resource"), stored(site, "job")
    checks = site.json("doctor")["checks"]
    assert {check["state"] for check in checks} == {"ok"}
    assert (files(site), stored(site, "resource"), stored(site, "job")) == before
    sent = {key for key, count in site.cloud.requests().items() if " " in key and count}
    assert sent == {"management GET", "batch GET"}

    account = site.workspace().clients.connection.endpoints.storage_account
    site.pulumi("stack", "rename", "renamed")
    site.stack = "renamed"
    site.configure(pools={"cpu": CPU, "gpu": GPU})
    site.job("train", {"command": "true", "pool": "gpu"})
    for fault in ("account-quota", "no-gpu-cores", "pool-quota", "no-images"):
        site.cloud.inject(fault)
    checks = examine(site)
    failing = ("pool quota", "pool gpu: cores", "pool gpu: image", "pool cpu: image")
    assert troubles(checks) == dict.fromkeys(failing, "failed")
    assert account in checks["names"].detail


def test_the_names_that_are_checked_are_those_that_up_takes(site):
    site.deploy()
    account = site.workspace().clients.connection.endpoints.storage_account
    (site.project.work_folder / "state").rename(site.root / "lost")
    names = examine(site)["names"]
    assert names.state == "failed"
    assert re.search(f"resource group .*, Batch account {account}, storage account {account}", names.detail)


def test_the_local_resource_manager_checks_versions_pages_and_changes_nothing(site):
    endpoint, session = site.cloud.start(), requests.Session()
    session.trust_env, session.verify = False, str(endpoint.ca_file)
    session.headers["Authorization"] = f"Bearer {endpoint.token}"
    root = endpoint.management_url + kinds.ROOT
    sizes = f"{root}/providers/Microsoft.Batch/locations/westus2/virtualMachineSkus"
    for method, url, code in [
        ("GET", sizes, "MissingApiVersionParameter"),
        ("GET", f"{sizes}?api-version=2022-04-01", "InvalidApiVersionParameter"),
        ("GET", f"{root}0?api-version=2022-12-01", "SubscriptionNotFound"),
        ("PUT", f"{root}/resourceGroups/new?api-version=2025-04-01", "NotImplemented"),
    ]:
        assert session.request(method, url).json()["error"]["code"] == code
    first = session.get(f"{sizes}?api-version=2025-06-01").json()
    last = session.get(first["nextLink"]).json()
    assert "nextLink" not in last
    assert f"offers {len(first['value'] + last['value'])} VM sizes" in examine(site)["region"].detail


def test_the_command_offers_every_fault_of_the_local_cloud():
    assert set(_FAULTS) == set(faults._KINDS)
