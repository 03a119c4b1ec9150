"""A local cloud with one account of each kind, and real SDK clients for it."""

import json
import shlex
import time
import uuid
from contextlib import contextmanager

import psutil
import pytest
import requests
from azure.batch import BatchClient
from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import ContainerClient
from azure.storage.fileshare import ShareClient

from batchyard.local.arm import kinds
from batchyard.local.arm.client import call
from batchyard.local.control import LocalCloud

BATCH_CONTRIBUTOR = "6aaa78f1-f7de-44ca-8722-c64a23943cae"
BLOB_CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
FILE_CONTRIBUTOR = "69566ab7-960f-475b-8e7c-b3118f30c6bd"


def image(sku="2404", agent="batch.node.ubuntu 24.04"):
    reference = {"publisher": "microsoft-dsvm", "offer": "ubuntu-hpc", "sku": sku}
    return {"virtualMachineConfiguration": {"imageReference": reference, "nodeAgentSkuId": agent}}


def unique(prefix):
    return prefix + uuid.uuid4().hex[:8]


def shell(script):
    return shlex.join(["/bin/sh", "-c", script])


def eventually(probe):
    """The first true value of `probe()`. The deadline only keeps a failing test from hanging."""
    deadline = time.monotonic() + 60
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def refused(status, code):
    with pytest.raises(HttpResponseError) as caught:
        yield
    error = caught.value
    # The Batch SDK leaves `error.error` empty for a download, so the code is read from the body.
    found = getattr(error, "error_code", None) or json.loads(error.response.read())["code"]
    assert (error.status_code, found) == (status, code)


class Token:
    def __init__(self, token):
        self.token = token

    def get_token(self, *scopes, **options):
        return AccessToken(self.token, 2**40)


class Azure:
    """A resource group that holds a Batch account and a storage account, both called `name`."""

    def __init__(self, cloud: LocalCloud, roles=(BATCH_CONTRIBUTOR, BLOB_CONTRIBUTOR, FILE_CONTRIBUTOR)):
        self.cloud = cloud
        self.name = unique("a")
        self.group = self.put(kinds.RESOURCE_GROUP, location="westeurope")["id"]
        self.account = self.put(kinds.BATCH_ACCOUNT, accountName=self.name)["id"]
        self.put(kinds.STORAGE_ACCOUNT, accountName=self.name, kind="StorageV2", sku={"name": "Standard_LRS"})
        self.put(kinds.FILE_SHARE, accountName=self.name, shareName="files")
        self.container = self.put(kinds.BLOB_CONTAINER, accountName=self.name, containerName="blobs")["id"]
        for role in roles:
            self.assign(role)
        self.connect()

    def connect(self, token=None):
        self.endpoint = endpoint = self.cloud.start()
        session = requests.Session()
        session.trust_env = False  # No proxy, and no other authority.
        session.verify = str(endpoint.ca_file)
        self.session = session
        self.options = {
            "credential": Token(token or endpoint.token),
            "session": session,
            "connection_verify": str(endpoint.ca_file),
            "retry_total": 0,
        }
        self.batch = BatchClient(endpoint.url("batch", self.name), **self.options)
        self.blobs = ContainerClient(endpoint.url("blob", self.name), "blobs", **self.options)
        self.share = ShareClient(
            endpoint.url("file", self.name), "files", token_intent="backup", **self.options
        )

    def request(self, method, service, path, **options):
        url = f"{self.endpoint.url(service, self.name)}/{path}"
        headers = {"Authorization": f"Bearer {self.endpoint.token}", **options.pop("headers", {})}
        return self.session.request(method, url, headers=headers, **options)

    def put(self, resource_kind, operation="create", **inputs):
        if resource_kind is not kinds.ROLE_ASSIGNMENT:
            inputs.setdefault("resourceGroupName", self.name)
        return call(
            self.cloud, operation, {"token": resource_kind.token, "stack": self.name, "inputs": inputs}
        )

    def delete(self, resource_id):
        call(self.cloud, "delete", {"id": resource_id})

    def assign(self, role, scope=None, principal=kinds.USER):
        return self.put(
            kinds.ROLE_ASSIGNMENT,
            roleAssignmentName=str(uuid.uuid4()),
            scope=scope or self.group,
            principalId=principal,
            roleDefinitionId=f"/providers/Microsoft.Authorization/roleDefinitions/{role}",
        )["id"]

    def share_mount(self, path="files", **changes):
        account = {"resourceGroupName": self.name, "accountName": self.name}
        mount = {
            "accountName": self.name,
            "accountKey": call(self.cloud, "listStorageAccountKeys", account)["keys"][0]["value"],
            "azureFileUrl": f"https://{self.name}.file.core.windows.invalid/files",
            "relativeMountPath": path,
        }
        return {"azureFileShareConfiguration": {**mount, **changes}}

    def folder(self, service):
        return self.cloud.folder / "storage" / self.name / service / f"{service}s"

    def pool(self, nodes=1, name="pool", operation="create", **changes):
        definition = {
            "accountName": self.name,
            "poolName": name,
            "vmSize": "Standard_NC4as_T4_v3",
            "deploymentConfiguration": image(),
            "scaleSettings": {"fixedScale": {"targetDedicatedNodes": nodes}},
        }
        return self.put(kinds.POOL, operation, **{**definition, **changes})["id"]

    def steady(self, pool="pool"):
        return eventually(lambda: (found := self.batch.get_pool(pool)).allocation_state == "steady" and found)

    def scale(self, action, pool="pool", **body):
        """Post `resize`, `stopresize`, `enableautoscale` or the like, and return the reply."""
        return self.request("POST", "batch", f"pools/{pool}/{action}?api-version=2025-06-01", json=body)

    def autoscale(self, formula):
        """Give the pool a formula, and return the pool once that has been evaluated."""
        body = {"autoScaleFormula": formula, "autoScaleEvaluationInterval": "PT5M"}
        eventually(lambda: self.scale("enableautoscale", **body).ok)
        return eventually(lambda: (pool := self.batch.get_pool("pool")).auto_scale_run and pool)

    def resize(self, **targets):
        self.steady()
        assert self.scale("resize", **targets).status_code == 202
        return self.steady()

    def job(self, job_id="job", pool="pool", **body):
        self.batch.create_job({"id": job_id, "poolInfo": {"poolId": pool}, **body})

    def task(self, task_id, script, job="job", **body):
        self.batch.create_task(job, {"id": task_id, "commandLine": shell(script), **body})

    def task_in(self, state, task_id, job="job"):
        return eventually(lambda: (task := self.batch.get_task(job, task_id)).state == state and task)

    def job_in(self, state, job_id="job"):
        return eventually(lambda: (job := self.batch.get_job(job_id)).state == state and job)

    def node_in(self, state, pool="pool"):
        return eventually(lambda: [node for node in self.batch.list_nodes(pool) if node.state == state])[0]

    def output(self, task_id, name="stdout.txt", job="job", **options):
        return b"".join(self.batch.download_task_file(job, task_id, name, **options)).decode()

    def printed_pids(self, task_id):
        """The process ids on the first line that a running task prints."""
        self.task_in("running", task_id)
        return [int(pid) for pid in eventually(lambda: self.output(task_id)).split()]
