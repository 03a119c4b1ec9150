import hashlib
import os

import pytest
from azure.core import MatchConditions
from azure.storage.blob import ContainerClient
from local.harness import refused


def test_a_file_round_trips_and_is_what_a_mount_shows(azure):
    content = os.urandom(5 << 20)
    azure.share.create_directory("Some dir")
    file = azure.share.get_file_client("Some dir/a&b.bin")
    file.upload_file(content)
    assert (azure.folder("file") / "Some dir" / "a&b.bin").read_bytes() == content
    assert azure.share.get_file_client("some DIR/A&B.BIN").download_file().readall() == content
    assert file.download_file(offset=7, length=2 << 20).readall() == content[7 : 7 + (2 << 20)]
    assert file.get_file_properties().size == len(content)
    file.delete_file()
    assert not file.exists()


def test_a_file_is_visible_and_zero_filled_before_it_is_written(azure):
    file = azure.share.get_file_client("f")
    file.create_file(0)
    assert file.download_file().readall() == b""
    before = file.create_file(4)["etag"]
    file.upload_range(b"ab", 1, 2)
    assert file.download_file().readall() == b"\0ab\0"
    with refused(416, "InvalidRange"):
        file.upload_range(b"ab", 3, 2)
    with refused(416, "InvalidRange"):
        file.download_file(offset=4, length=1)
    with (azure.folder("file") / "f").open("a") as mounted:
        mounted.write("more")
    assert file.get_file_properties().etag != before


def test_directories_are_explicit(azure):
    with refused(404, "ParentNotFound"):
        azure.share.get_file_client("a/f").upload_file(b"x")
    with refused(404, "ParentNotFound"):
        azure.share.create_directory("a/b")
    directory = azure.share.create_directory("a")
    with refused(409, "ResourceAlreadyExists"):
        azure.share.create_directory("A")
    directory.upload_file("f", b"x")
    with refused(409, "DirectoryNotEmpty"):
        directory.delete_directory()
    directory.delete_file("f")
    directory.delete_directory()
    assert not directory.exists()
    with refused(400, "InvalidResourceName"):
        azure.share.get_file_client("12:30.log").upload_file(b"x")


def test_rename_replaces_only_when_asked(azure):
    draft, final = azure.share.get_file_client("draft"), azure.share.get_file_client("final")
    draft.upload_file(b"new")
    final.upload_file(b"old")
    with refused(409, "ResourceAlreadyExists"):
        draft.rename_file("final")
    draft.rename_file("final", overwrite=True)
    assert (final.download_file().readall(), draft.exists()) == (b"new", False)


def test_listing_files(azure):
    for name in ("r3", "r1", "r&2", "other"):
        (azure.folder("file") / name).write_text(name)
    azure.share.create_directory("r4")
    listing = azure.share.list_directories_and_files(
        name_starts_with="r", results_per_page=2, include=["timestamps", "Etag"]
    )
    pages = [list(page) for page in listing.by_page()]
    assert [sorted(entry.name for entry in page) for page in pages] == [["r&2", "r1"], ["r3", "r4"]]
    first, properties = pages[0][0], azure.share.get_file_client("r&2").get_file_properties()
    assert (first.size, first.etag, first.last_modified) == (3, properties.etag, properties.last_modified)
    assert [entry.name for entry in pages[1] if entry.is_directory] == ["r4"]


def test_files_demand_the_backup_intent(azure):
    response = azure.request("GET", "file", "files/f")
    assert (response.status_code, response.headers["x-ms-error-code"]) == (400, "MissingRequiredHeader")


@pytest.mark.parametrize("service", ["file", "blob"])
@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT"])
def test_no_path_leads_out_of_its_folder(azure, tmp_path, service, method):
    (tmp_path / "outside").write_text("kept")
    (azure.folder(service) / "link").symlink_to(tmp_path)
    headers = {
        "x-ms-file-request-intent": "backup",
        "x-ms-content-length": "0",
        "x-ms-blob-type": "BlockBlob",
    }
    # A link is a file to Azure, so nothing is below it.
    below_link = 501 if (service, method) == ("blob", "PUT") else 404
    climbing = os.path.relpath(tmp_path / "outside", azure.folder(service))
    for path, status in {"link/outside": below_link, climbing: 400}.items():
        response = azure.request(method, service, f"{service}s/{path.replace('/', '%2F')}", headers=headers)
        assert response.status_code == status
    assert (tmp_path / "outside").read_text() == "kept"
    listed = [*azure.share.list_directories_and_files(), *azure.blobs.list_blobs()]
    assert [entry.name for entry in listed] == ["link"]


def test_a_link_on_a_share_is_an_xsym_file(azure, tmp_path):
    (azure.folder("file") / "dangling").symlink_to("gone")
    [entry] = azure.share.list_directories_and_files()
    content = azure.share.get_file_client("dangling").download_file().readall()
    assert (entry.size, entry.is_directory, len(content)) == (1067, False, 1067)

    (kept := tmp_path / "kept").write_text("kept")
    (azure.folder("file") / "out").symlink_to(kept)
    file = azure.share.get_file_client("out")
    digest = hashlib.md5(bytes(kept)).hexdigest()
    assert (
        file.download_file().readall().decode().rstrip(" ")
        == f"XSym\n{len(bytes(kept)):04}\n{digest}\n{kept}\n"
    )
    file.upload_file(b"new")
    azure.share.get_file_client("dangling").delete_file()
    assert (kept.read_text(), [p.name for p in azure.folder("file").iterdir()]) == ("kept", ["out"])


def test_a_link_in_a_container_is_a_marked_blob(azure):
    (azure.folder("blob") / "link").symlink_to("gone")
    [entry] = azure.blobs.list_blobs(include=["metadata"])
    blob = azure.blobs.get_blob_client("link")
    assert entry.metadata == blob.get_blob_properties().metadata == {"is_symlink": "true"}
    assert (entry.size, blob.download_blob().readall()) == (4, b"gone")
    blob.delete_blob()
    assert not any(azure.folder("blob").iterdir())


def test_a_blob_round_trips_in_blocks(azure):
    url = azure.endpoint.url("blob", azure.name)
    blobs = ContainerClient(url, "blobs", max_single_put_size=1000, max_block_size=700, **azure.options)
    content = os.urandom(3000)
    blob = blobs.upload_blob("a/b c", content)
    assert (azure.folder("blob") / "a" / "b c").read_bytes() == content
    assert blob.download_blob(offset=5, length=10).readall() == content[5:15]
    assert blob.get_blob_properties().size == 3000
    with refused(400, "InvalidBlockList"):
        blob.commit_block_list(["never staged"])
    blob.delete_blob()
    assert list(azure.folder("blob").iterdir()) == []
    with refused(404, "BlobNotFound"):
        blob.download_blob()


def test_blob_conditions(azure):
    blob = azure.blobs.get_blob_client("b")
    first = blob.upload_blob(b"")["etag"]
    assert blob.download_blob().readall() == b""
    with refused(409, "BlobAlreadyExists"):
        blob.upload_blob(b"two")
    unchanged = {"overwrite": True, "etag": first, "match_condition": MatchConditions.IfNotModified}
    blob.upload_blob(b"two", **unchanged)
    with refused(412, "ConditionNotMet"):
        blob.upload_blob(b"three", **unchanged)


def test_listing_blobs(azure):
    names = ["d/a-b", "d/a/1", "d/a/2", "d/a0", "d/b/c/3", "e"]
    for name in names:
        azure.blobs.upload_blob(name, b"x")
    assert [blob.name for blob in azure.blobs.list_blobs(results_per_page=2)] == names
    assert list(azure.blobs.list_blob_names(name_starts_with="d/a/")) == ["d/a/1", "d/a/2"]
    walked = [entry.name for entry in azure.blobs.walk_blobs("d/", results_per_page=1)]
    assert walked == ["d/a-b", "d/a/", "d/a0", "d/b/"]


def test_what_is_missing_or_unimplemented(azure):
    with refused(404, "ContainerNotFound"):
        list(ContainerClient(azure.endpoint.url("blob", azure.name), "other", **azure.options).list_blobs())
    with refused(404, "AccountNotFound"):
        list(ContainerClient(azure.endpoint.url("blob", "nobody"), "blobs", **azure.options).list_blobs())
    with refused(501, "NotImplemented"):
        azure.blobs.get_blob_client("b").create_snapshot()
    with refused(501, "NotImplemented"):
        azure.blobs.upload_blob("b", b"x", metadata={"a": "b"})
