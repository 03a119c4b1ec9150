"""Read-only and open files on a share: what the service answers, and how the client copes."""

import os
import sys
from dataclasses import replace

import pytest
from azure.core.exceptions import HttpResponseError
from azure.storage.fileshare import ShareFileClient
from local.harness import refused

from batchyard.cloud.data.fingerprints import fingerprint
from batchyard.cloud.data.transfer import RemoteFile, download
from batchyard.cloud.services import share as share_module
from batchyard.cloud.services.blob_container import BlobContainer
from batchyard.cloud.services.credentials import FixedToken
from batchyard.cloud.services.route import Route
from batchyard.cloud.services.share import Share
from batchyard.errors import BatchyardError, InputError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows which files are open")


@pytest.fixture
def route(azure):
    urls = (azure.endpoint.url(service, azure.name) for service in ("batch", "blob", "file"))
    return Route(*urls, FixedToken(azure.endpoint.token), None, azure.endpoint.ca_file)


@pytest.fixture
def share(route):
    share = Share(route, "files")
    share.write("run/f", b"old")
    return share


def test_a_read_only_file_is_refused_by_the_service_but_replaced_and_deleted_by_the_client(azure, share):
    file, path = azure.share.get_file_client("run/f"), azure.folder("file") / "run/f"
    path.chmod(0o444)
    (other := azure.share.get_file_client("other")).create_file(0)
    for change in (
        file.delete_file,
        lambda: file.create_file(0),
        lambda: file.upload_range(b"x", 0, 1),
        lambda: other.rename_file("run/f", overwrite=True),
    ):
        with refused(409, "ReadOnlyAttribute"):
            change()
    share.write("run/f", b"new")
    assert path.read_bytes() == b"new"
    path.chmod(0o444)
    path.parent.chmod(0o555)
    share.delete_folder("run")
    assert not path.parent.exists()


@on_linux
def test_an_open_file_is_left_whole_with_a_clear_error(azure, share, monkeypatch):
    monkeypatch.setattr(share_module, "_IN_USE_PAUSES", (0,))
    with (path := azure.folder("file") / "run/f").open():
        with refused(409, "SharingViolation"):
            azure.share.get_file_client("run/f").delete_file()
        for change in (lambda: share.write("run/f", b"new"), lambda: share.delete_folder("run")):
            with pytest.raises(BatchyardError, match="files/run/f is in use on a node"):
                change()
    assert [(file.name, file.read_bytes()) for file in path.parent.iterdir()] == [("f", b"old")]


@on_linux
def test_a_file_that_is_closed_soon_is_waited_for(azure, route, share):
    file = (azure.folder("file") / "run/f").open()

    def close_once_refused(reply):
        if reply.http_response.status_code == 409:
            file.close()

    Share(route, "files", raw_response_hook=close_once_refused).write("run/f", b"new")
    assert file.closed
    assert share.read("run/f") == b"new"


@pytest.mark.parametrize("code", ["DeletePending", "SMBDeletePending"])
def test_a_file_that_a_node_has_deleted_counts_as_gone(share, monkeypatch, code):
    def refuse(*_):
        (error := HttpResponseError()).error_code = code
        raise error

    for method in ("delete_file", "get_file_properties"):
        monkeypatch.setattr(ShareFileClient, method, refuse)
    share.delete("run/f")
    assert share.stat("run/f") is None


@on_linux
def test_a_second_download_sees_that_an_open_file_has_grown(azure, share, tmp_path):
    def fetch(**options):
        return download([RemoteFile("f", share, entry) for entry in share.walk("run")], tmp_path, **options)

    with (azure.folder("file") / "run/f").open("ab", buffering=0) as file:
        fetch()
        file.write(b" and more")
        assert [entry.size for entry in share.walk("run")] == [3]
        with pytest.raises(InputError, match="files that differ"):
            fetch()
        file.write(b"!")
        assert fetch(force=True).copied == ["f"]
    assert (tmp_path / "f").read_bytes() == b"old and more!"
    assert fetch().unchanged == ["f"]


def test_a_fingerprint_takes_one_page_and_changes_with_any_blob(azure, route):
    requests = []
    blobs = BlobContainer(route, "blobs", raw_response_hook=requests.append)
    for name in ("set/a", "set/b", "set/c", "setting"):
        blobs.write(name, b"old")
    os.utime(azure.folder("blob") / "set/b", (4e9, 4e9))
    requests.clear()
    before, cut = (fingerprint(*blobs.first_files("set", most)) for most in (3, 2))
    assert len(requests) == 2
    assert (len(before.newest), before.newest[0].path, before.newest[0].modified) == (3, "set/b", 4e9)
    assert cut == replace(before, version=None, newest=cut.newest)
    assert fingerprint(*blobs.first_files("set", 3)) == before
    blobs.write("set/c", b"new")
    assert fingerprint(*blobs.first_files("set", 3)).version not in (None, before.version)
    assert [blob.path for blob in fingerprint(*blobs.first_files("setting", 3)).newest] == ["setting"]
