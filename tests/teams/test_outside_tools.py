"""Checks by other people's tools: Microsoft's blob emulator, and actionlint."""

import base64
import io
import json
import os
import re
import subprocess
import time

import pytest
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import ContainerClient
from harness import REPOSITORY, eventually
from local.harness import Azure
from teams.helpers import tool

from batchyard.cloud.services.blob_container import BlobContainer
from batchyard.cloud.services.credentials import FixedToken
from batchyard.cloud.services.route import Route
from batchyard.cloud.services.store import CHUNK
from batchyard.local.control import LocalCloud
from batchyard.local.tls import ensure_certificates


def azurite_token():
    """Azurite reads a token's claims, and not its signature."""
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tenant/"}
    parts = [
        {"alg": "HS256", "typ": "JWT"},
        claims | {"iat": now - 60, "nbf": now - 60, "exp": now + 3600},
        "none",
    ]
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("azurite")
    pem, log = ensure_certificates(folder), folder / "log"
    command = [tool("azurite/node_modules/.bin/azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", "0"]
    command += ["--oauth", "basic", "--cert", pem, "--key", pem, "--inMemoryPersistence", "--silent"]
    command += ["--skipApiVersionCheck", "--disableTelemetry"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(lambda: "listens" in log.read_text() or server.poll() is not None)
            found = re.search(r"listens on (https://\S+)", log.read_text())
            assert found, log.read_text()
            route = Route(
                "", f"{found[1]}/devstoreaccount1", "", FixedToken(azurite_token()), None, folder / "ca.pem"
            )
            ContainerClient(
                route.blob_url, "blobs", route.credential, transport=route.transport()
            ).create_container()
            yield route
        finally:
            server.kill()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    cloud = LocalCloud(tmp_path_factory.mktemp("blobs") / "cloud")
    try:
        azure = Azure(cloud)
        endpoint = azure.endpoint
        yield Route(
            "", endpoint.url("blob", azure.name), "", FixedToken(endpoint.token), None, endpoint.ca_file
        )
    finally:
        cloud.stop()


@pytest.fixture(params=["azurite", "local"])
def route(request):
    return request.getfixturevalue(request.param)


def test_a_blob_round_trips_in_blocks_and_ranges(route):
    blobs, content, path = BlobContainer(route, "blobs"), os.urandom(2 * CHUNK + 5), "big/a b&é%20#.bin"
    blobs.write(path, io.BytesIO(content), len(content))
    first = blobs.stat(path)
    assert (first.path, first.size, blobs.walk("big")) == (path, len(content), [first])
    assert b"".join(blobs.chunks(path)) == content
    assert (blobs.read(path, 7, 3), blobs.read(path, len(content))) == (content[7:10], b"")
    blobs.write(path, b"")
    assert blobs.read(path) == b""
    assert blobs.stat(path).version != first.version


def test_folders_are_prefixes_and_what_is_missing_is_none(route):
    blobs = BlobContainer(route, "blobs")
    for path in ("data/a", "data/sub/b", "data2/c"):
        blobs.write(path, b"x")
    assert [entry.path for entry in blobs.walk("data")] == ["data/a", "data/sub/b"]
    assert [blobs.exists(path) for path in ("data", "data/a", "dat")] == [True, True, False]
    blobs.delete_folder("data")
    blobs.delete("data/a")
    assert (blobs.stat("data/a"), blobs.read("data/a"), blobs.has_folder("data2")) == (None, None, True)
    with pytest.raises(HttpResponseError, match="ContainerNotFound"):
        BlobContainer(route, "absent").read("a")


def test_blobfuses_folder_markers_are_not_files(azurite):
    client = ContainerClient(azurite.blob_url, "blobs", azurite.credential, transport=azurite.transport())
    client.upload_blob("fused/dir", b"", metadata={"hdi_isfolder": "true"})
    client.upload_blob("fused/dir/file", b"x")
    blobs = BlobContainer(azurite, "blobs")
    assert ([entry.path for entry in blobs.walk("fused")], blobs.stat("fused/dir")) == (
        ["fused/dir/file"],
        None,
    )


def test_the_example_workflow_passes_actionlint():
    command = [tool("actionlint/bin/actionlint"), REPOSITORY / "docs/examples/github-actions.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
