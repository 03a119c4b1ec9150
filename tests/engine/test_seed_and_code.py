"""A seed and a repository's code, on one deployed stack."""

import json

import pytest

from batchyard import BatchyardError, InputError
from batchyard.cloud.data.seed import sync_seed


def deploy(site):
    (site.root / "seed").mkdir()
    for name in ("labels.csv", "other"):
        (site.root / "seed" / name).write_text("first")
    volumes = {
        "archive": {"type": "share", "seed": "seed"},
        "files": {"type": "share"},
        "blobs": {"type": "blob"},
    }
    site.configure(volumes=site.config["volumes"] | volumes)
    site.up()


def contents(store):
    return {entry.path: store.read(entry.path).decode() for entry in store.walk("")}


def test_a_seed_spares_what_was_changed_in_the_volume(shared):
    store, seed = shared.workspace().clients.volume("archive"), shared.root / "seed"
    store.write("labels.csv", b"corrected")
    (seed / "other").write_text("second")
    output = shared.up()
    assert contents(store) == {"labels.csv": "corrected", "other": "second"}
    assert "changed or uploaded in the volume 'archive': labels.csv" in output

    for name in ("labels.csv", "other"):
        (seed / name).write_text("third")
    assert "'archive': labels.csv. No file was touched" in shared.refused("preview")
    with pytest.raises(InputError, match=r"upload FILE archive/labels\.csv --force"):
        sync_seed(shared.workspace().clients, "archive", seed)
    assert contents(store) == {"labels.csv": "corrected", "other": "second"}

    shared.workspace().upload(seed / "labels.csv", "archive/labels.csv", force=True)
    sync_seed(shared.workspace().clients, "archive", seed)
    assert contents(store) == {"labels.csv": "third", "other": "third"}


def test_a_sync_that_failed_halfway_is_mended_though_the_edit_is_undone(shared):
    store, seed = shared.workspace().clients.volume("archive"), shared.root / "seed"
    (seed / "labels.csv").write_text(store.read("labels.csv").decode())
    shared.up()
    before = contents(store)
    store.make_folder("blocked")
    (seed / "blocked").write_text("A file cannot take the place of a folder.")
    (seed / "extra").write_text("extra")
    shared.refused()
    assert "extra" in contents(store)
    for name in ("blocked", "extra"):
        (seed / name).unlink()
    shared.up()
    assert contents(store) == before


@pytest.mark.parametrize("volume", ["files", "blobs"])
def test_a_seed_tells_its_own_writes_from_those_of_others(shared, tmp_path, monkeypatch, volume):
    clients = shared.workspace().clients
    store = clients.volume(volume)
    write, delete = store.write, store.delete

    def sync(method=None, instead=None, **files):
        for old in tmp_path.iterdir():
            old.unlink()
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        with monkeypatch.context() as patch:
            if method:
                patch.setattr(store, method, instead)
            sync_seed(clients, volume, tmp_path)

    def write_and_die(*arguments):
        write(*arguments)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        sync("write", write_and_die, a="1")
    sync(a="2", b="2")
    assert contents(store) == {"a": "2", "b": "2"}

    with pytest.raises(BatchyardError, match="c was written while"):
        sync("delete", lambda path: (delete(path), write("c", b"early")), a="2", c="3")
    sync("write", lambda path, *rest: (write(path, *rest), write(path, b"late")), a="4")
    with pytest.raises(InputError, match="changed or uploaded"):
        sync(a="5")
    sync()
    assert contents(store) == {"a": "late", "c": "early"}


def test_the_node_has_what_a_clone_has(shared):
    book = {"cells": [], "metadata": {"kernelspec": {"name": "python3"}}, "nbformat": 4, "nbformat_minor": 4}
    files = {
        ".gitignore": "lib/\n",
        "lib/a": "ok\n",
        "logs/.gitignore": "*",
        ".env": "",
        "x.ipynb": json.dumps(book),
    }
    folder = shared.job(
        "cloned", {"command": "cat lib/a > logs/a; grep -q python3 x.ipynb; cat logs/a"}, files
    )
    shared.run("sh", "-c", 'cd "$0" && git init -q && git add --force .', folder)
    assert shared.finish("cloned").logs() == "ok\n"
    for output in (
        shared.batchyard("validate").output,
        shared.batchyard("submit", "cloned", "--dry-run").output,
        shared.pulumi("preview").output,
    ):
        assert "warning: jobs/cloned: not sent to nodes: .env" in output
