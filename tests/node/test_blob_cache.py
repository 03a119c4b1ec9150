"""Inputs in a blob volume on a warm node. A folder stands in for the mount, and a pipe for the kernel's drop_caches."""

import os
import threading
import time

import pytest

from batchyard.cloud.data.fingerprints import fingerprint
from batchyard.cloud.services.store import Entry
from batchyard.node.blob_cache import Use

CACHE_SECONDS = 1.5
READ = {"command": "cat ${{ inputs.data }}/f", "inputs": {"data": "data/set"}}


class Mount:
    """It shows what it has cached until the caches are dropped, once BlobFuse has had time to forget."""

    def __init__(self, node):
        self.node, self.file, self.pipe = node, node.root / "mounts/data/set/f", node.root / "drop_caches"
        self.file.parents[1].mkdir()
        os.mkfifo(self.pipe)
        self.blob, self.cached_until, self.is_open, self.clock = None, 0, False, time.time() - 1000
        self._reader = os.open(self.pipe, os.O_RDWR)
        threading.Thread(target=self._serve, daemon=True).start()

    def upload(self, text):
        self.clock += 10
        self.blob = (text, self.clock)

    def submit(self):
        text, modified = self.blob
        found = fingerprint([Entry("set/f", len(text), str(modified), modified=modified)], is_whole=True)
        self.node.plan_keys = {"volumes": {"data": "blob"}, "fingerprints": {"data/set": found}}

    def show(self):
        self.file.parent.mkdir(exist_ok=True)
        (draft := self.file.with_name("draft")).write_text(self.blob[0])
        os.utime(draft, (self.blob[1], self.blob[1]))
        draft.replace(self.file)

    def run(self):
        """What the job read, or why it failed."""
        done = self.node.run(READ, BLOB_CACHE_SECONDS=str(CACHE_SECONDS), DROP_CACHES=str(self.pipe))
        attempt = self.node.attempts()[0]
        result = (attempt["cause"], attempt["reason"]) if done.returncode else self.node.log()
        self.cached_until = self.file.exists() and time.time() + CACHE_SECONDS / 2
        self.node.next_run()
        return result

    def close(self):
        os.write(self._reader, b"x")

    def _serve(self):
        while os.read(self._reader, 1) == b"3":
            if self.blob and time.time() >= self.cached_until and not self.is_open:
                self.show()
        os.close(self._reader)


@pytest.fixture
def mount(node):
    yield (mount := Mount(node))
    mount.close()


@pytest.fixture
def warm(mount):
    mount.upload("old")
    mount.show()
    mount.submit()
    assert mount.run() == "old"
    return mount


@pytest.mark.parametrize("text", ["new", "longer"])
def test_a_replaced_blob_is_read_anew(warm, text):
    warm.upload(text)
    warm.submit()
    assert warm.run() == text


def test_a_blob_that_another_task_keeps_old_fails_the_run(warm):
    warm.upload("new")
    warm.submit()
    warm.is_open = True
    cause, reason = warm.run()
    assert cause == "mount"
    assert "old copy of data/set/f" in reason


def test_data_may_change_after_submission(mount):
    mount.upload("submitted")
    mount.submit()
    mount.upload("later")
    mount.show()
    assert mount.run() == "later"


def test_a_cached_miss_does_not_deny_an_input_but_a_real_one_does(mount):
    mount.node.plan_keys = {"volumes": {"data": "blob"}}
    assert mount.run() == ("input", "the input data/set does not exist")
    mount.upload("here")
    mount.submit()
    mount.cached_until = time.time() + CACHE_SECONDS / 2
    assert mount.run() == "here"


def test_an_unchanged_input_is_not_waited_for(mount):
    mount.upload("same")
    mount.show()
    mount.submit()
    for _ in range(2):
        runner = mount.node.start(READ, BLOB_CACHE_SECONDS="3600", DROP_CACHES=str(mount.pipe))
        runner.communicate(timeout=60)
        assert mount.node.log() == "same"
        mount.node.next_run()


@pytest.mark.parametrize(
    ("earlier", "later", "outdated"),
    [
        (("v/a", "1", "r1"), ("v/a", "1", "r2"), False),
        (("v/a", "1", "r1"), ("v/a", "2", "r2"), True),
        (("v/a", None, "r1"), ("v/a", None, "r2"), True),
        (("v/a", None, "r1"), ("v/a", None, "r1"), False),
        (("v", "1", "r1"), ("v/a", "2", "r2"), True),
        (("v/a/b", "1", "r1"), ("v/a", "2", "r2"), True),
        (("v/ab", "1", "r1"), ("v/a", "2", "r2"), False),
    ],
)
def test_which_earlier_uses_cast_doubt_on_an_input(earlier, later, outdated):
    assert Use(*earlier).may_be_outdated_by(Use(*later)) == outdated
