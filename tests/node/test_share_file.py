"""Logs while the share fails."""

import errno
import os

import pytest
from harness import eventually

from batchyard.node import share_file
from batchyard.node.log import Log


@pytest.fixture
def share(tmp_path, monkeypatch):
    """A log's path, and what each sync found there. While `down` holds anything, a sync loses the unsynced bytes."""
    path, synced, down = tmp_path / "rank-0.log", [b""], []

    def fsync(descriptor):
        if down:
            os.ftruncate(descriptor, len(synced[-1]) + 1)
            down.append(True)
            raise OSError(errno.EHOSTDOWN, "Host is down")
        synced.append(path.read_bytes())

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(share_file, "_SYNC_SECONDS", 0.01)
    return path, synced, down


def test_a_quiet_log_is_synced_and_an_outage_loses_and_repeats_nothing(share):
    path, synced, down = share
    (log := Log(path)).write(b"one\n")
    eventually(lambda: synced[-1] == b"one\n")
    down.append(True)
    log.write(b"two\n")
    eventually(lambda: len(down) > 1)
    log.write(large := b"x" * (9 << 20))
    down.clear()
    eventually(lambda: synced[-1] == b"one\ntwo\n" + large)
    log.write(b"end")
    log.close()
    assert synced[-1] == b"one\ntwo\n" + large + b"end"


def test_a_log_that_cannot_be_opened_at_first_is_written_later(share):
    path = share[0]
    path.mkdir()
    (log := Log(path)).write(b"kept")
    path.rmdir()
    log.close()
    assert path.read_bytes() == b"kept"


def test_what_cannot_be_kept_is_counted(share, monkeypatch):
    monkeypatch.setattr(share_file, "_MOST_KEPT", 4)
    (path := share[0]).mkdir()
    log = Log(path)
    for data in (b"kept", b"lost", b"too"):
        log.write(data)
    path.rmdir()
    log.close()
    assert path.read_text() == "kept\nbatchyard: 7 bytes were lost while the share failed\n"
