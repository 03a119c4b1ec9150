"""The local Batch service answers as the real one does in Microsoft's recordings."""

import re

import pytest
from azure.core.exceptions import HttpResponseError
from local.harness import Azure, alive, eventually, shell

from batchyard.cloud.services.azure_errors import explain
from batchyard.local.arm.client import call
from batchyard.local.wire import FOREVER, ApiError, batch_time, normal_duration


def ask(azure, method, path, **options):
    return azure.request(
        method, "batch", path, params={"api-version": "2025-06-01"} | options.pop("query", {}), **options
    )


@pytest.mark.parametrize(
    ("given", "normal"),
    [("PT06M00S", "PT6M"), ("PT3600S", "PT1H"), ("PT429.497S", "PT7M9.497S"), ("P1W", "P7D"), ("PT0S", "PT0S"),
     ("PT90010S", "P1DT1H10S"), (FOREVER, FOREVER)],
)  # fmt: skip
def test_durations_are_normalised(given, normal):
    assert normal_duration(given) == normal


def test_times_lose_their_trailing_zeros():
    assert [batch_time(s)[17:] for s in (1.59011, 1.0618231, 10)] == ["01.59011Z", "01.0618231Z", "10Z"]


def test_only_the_values_of_an_error_say_what_is_wrong_and_we_show_them(azure):
    with pytest.raises(HttpResponseError) as caught:
        azure.job(priority=5000)
    assert "priority" not in caught.value.response.json()["message"]["value"]
    assert "PropertyName: priority; Reason: it must lie between" in explain(caught.value)
    reply = ask(azure, "GET", "pools", query={"maxresults": "-5"})
    body = reply.json()
    assert re.search(r"\nRequestId:[-0-9a-f]{36}\nTime:", body["message"]["value"])
    assert {"key": "QueryParameterValue", "value": "-5"} in body["values"]
    assert (body["odata.metadata"].endswith("errors/@Element"), reply.headers["DataServiceVersion"]) == (
        True,
        "3.0",
    )


def test_a_job_is_filled_in_and_remembers_only_its_settled_states(azure):
    special = {"jobPreparationTask": {"commandLine": "true"}, "jobReleaseTask": {"commandLine": "true"}}
    made = ask(azure, "POST", "jobs", json={"id": "job", "poolInfo": {"poolId": "pool"}, **special})
    assert made.headers["Location"].endswith("/jobs/job-1")
    for action in ("disable", "enable", "disable"):
        assert ask(azure, "POST", f"jobs/job/{action}", json={"disableTasks": "wait"}).status_code == 202
    azure.job_in("disabled")
    job = ask(azure, "GET", "jobs/job").json()
    assert (job["previousState"], job["jobReleaseTask"]["maxWallClockTime"]) == ("active", "PT15M")
    assert job["jobPreparationTask"]["constraints"]["maxWallClockTime"] == FOREVER


def test_scaling_is_refused_during_a_resize_and_stopping_one_spares_the_task(azure):
    ports = {"name": "ssh", "protocol": "TCP", "backendPort": 22}
    ports |= {"frontendPortRangeStart": 15000, "frontendPortRangeEnd": 15099}
    pool_id = azure.pool(networkConfiguration={"endpointConfiguration": {"inboundNatPools": [ports]}})
    azure.job()
    azure.batch.create_task("job", {"id": "t", "commandLine": shell("echo $$; exec sleep 600")})
    [pid] = azure.printed_pids("t")
    (node,) = ask(azure, "GET", "pools/pool/nodes").json()["value"]
    assert node["endpointConfiguration"]["inboundEndpoints"][0]["name"] == "ssh.0"
    file = ask(azure, "GET", "jobs/job/tasks/t/files/stdout.txt")
    assert (file.headers["Content-Type"], "Content-Length" in file.headers) == ("text/plain", False)

    assert (
        azure.scale("resize", targetDedicatedNodes=0, nodeDeallocationOption="taskcompletion").status_code
        == 202
    )
    assert azure.scale("enableautoscale", autoScaleFormula="a = 1").status_code == 409
    assert azure.scale("resize", targetDedicatedNodes=1).status_code == 409
    assert azure.scale("stopresize").status_code == 202
    pool = azure.steady()
    assert (pool.target_dedicated_nodes, pool.current_dedicated_nodes, alive(pid)) == (0, 1, True)

    azure.autoscale("$TargetDedicatedNodes = 1")
    shown = call(azure.cloud, "read", {"id": pool_id})["outputs"]["scaleSettings"]
    assert shown["autoScale"]["formula"] == "$TargetDedicatedNodes = 1"
    failed = azure.scale("evaluateautoscale", autoScaleFormula="$x + 1")
    assert (failed.status_code, "results" in failed.json()) == (200, True)
    assert failed.json()["error"]["values"][0]["value"] == "Line 1, Col 1: Undefined symbol: $x"


def test_scaling_outlives_a_restart(own_cloud):
    azure = Azure(own_cloud)
    azure.pool(0)
    azure.autoscale("a = 1")
    own_cloud.stop()
    azure.connect()
    assert azure.batch.get_pool("pool").auto_scale_formula == "a = 1"


def test_an_account_limits_its_pools_and_each_familys_cores(azure):
    name = f"{azure.name}q"
    request = {"kind": "batch-account", "name": name, "location": "westeurope", "pools": 1, "cores": 8}
    account = call(azure.cloud, "provide", request | {"family": "standardDDSv5Family"})["id"]
    place = {"accountName": name, "resourceGroupName": account.split("/")[4]}
    pool_id = azure.pool(**place)
    with pytest.raises(ApiError, match="PoolQuotaReached"):
        azure.pool(name="second", **place)

    def errors():
        return call(azure.cloud, "read", {"id": pool_id})["outputs"]["resizeOperationStatus"].get("errors")

    assert eventually(errors)[0]["message"].endswith("core quota for Standard NCASv3_T4 Family")
    azure.delete(account)


def test_supported_images_lack_the_fields_that_azure_often_leaves_out(azure):
    images = {image.image_reference.sku: image for image in azure.batch.list_supported_images()}
    assert (images["2404"].verification_type, images["2204"].verification_type) == ("verified", "unverified")
    assert (images["22_04-lts"].capabilities, images["2404"].batch_support_end_of_life) == (None, None)
