"""The programs that selftest runs on nodes. There is no GPU here, so CUDA and NCCL are stand-ins."""

import ctypes
import os
import socket
import subprocess
import threading

import pytest

from batchyard.api.selftest import probe, probe_cuda
from batchyard.api.selftest.plan import Job, Target
from batchyard.cloud.parallel import each
from batchyard.spec.stack import PoolSpec


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_facts_are_read_from_among_other_lines_and_a_torn_one():
    log = f'batchyard: a notice\n{probe.MARK}{{"a": 1}}\n{{"b": 2}}\n{probe.MARK}{{"c": 3}}\n{probe.MARK}{{"ready": tr'
    assert probe.facts_in(log) == {"a": 1, "c": 3}


@pytest.mark.parametrize("action", [probe.use_files, probe.map_file])
def test_a_folder_that_does_not_work_gives_its_error(action, tmp_path):
    assert probe.error_of(action, tmp_path) is None
    assert "No such file" in probe.error_of(action, tmp_path / "unmounted")


def test_a_listed_volume_is_not_written_to(tmp_path):
    assert (probe.describe_mount(tmp_path), list(tmp_path.iterdir())) == (
        {"error": None, "read_only": False},
        [],
    )
    assert "No such file" in probe.describe_mount(tmp_path / "unmounted")["error"]


def test_only_new_content_of_the_new_size_counts_as_replaced(tmp_path):
    contents = {
        "new": probe.NEW,
        "old": probe.OLD,
        "cut": probe.NEW[: len(probe.OLD)],
        "stale": probe.OLD.ljust(len(probe.NEW)),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    delays = probe.delays_until_new({name: tmp_path / name for name in contents}, 0.3)
    assert [name for name, delay in delays.items() if delay is not None] == ["new"]


def test_disks_are_listed_with_where_they_are_mounted(tmp_path, monkeypatch):
    listing = """{"blockdevices": [{"name": "sda", "size": 256, "mountpoint": null, "children": [{"mountpoint": "/"}]},
      {"name": "nvme0n1", "size": "960", "mountpoint": null}, {"name": "zram0", "size": 0, "mountpoint": null}]}"""
    program(tmp_path, "lsblk", f"echo '{listing}'")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert probe.disks(tmp_path)["devices"] == [
        {"name": "sda", "bytes": 256, "at": ["/"]},
        {"name": "nvme0n1", "bytes": 960, "at": []},
    ]


def test_a_node_that_nobody_answers_gives_up(address, monkeypatch):
    monkeypatch.setattr(probe, "PATIENCE", 0.2)
    for rank in (0, 1):
        with pytest.raises(OSError, match=r"timed out|nothing answers"):
            probe.greet(rank, address, {})


def test_a_driver_that_does_not_load_is_an_error_and_no_crash(tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").write_text("broken")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "libcuda.so.1" in probe.on_gpus("devices")["error"]


@pytest.mark.parametrize(("script", "count"), [("echo 'GPU 0: T4'; echo 'GPU 1: T4'", 2), ("exit 9", 0)])
def test_the_containers_command_counts_gpus_and_reports_its_limits(script, count, tmp_path):
    program(tmp_path, "nvidia-smi", script)
    pool = PoolSpec.model_validate({"vm_size": "Standard_NC64as_T4_v3", "max_nodes": 1})
    command = "ulimit -n 200\n" + Target("gpu", pool).jobs()[Job.CONTAINER]["command"]
    env = {"PATH": f"{tmp_path}:{os.defpath}", "BATCHYARD_GPUS": "2"}
    facts = probe.facts_in(
        subprocess.check_output(["bash", "-eo", "pipefail", "-c", command], env=env, text=True)
    )
    assert (facts["given"], facts["seen"], facts["limits"]["nofile"]) == (2, count, "200")


class Driver:
    """Stands in for libcuda and libnccl, with this process's memory as the GPU's. Other functions just succeed."""

    ID = bytes(range(128))

    def __init__(self):
        self.memory, self.given, self.meeting = {}, [], threading.Barrier(2)

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuMemAlloc_v2(self, pointer, size):
        block = (ctypes.c_int32 * (size.value // 4))()
        self.memory[ctypes.addressof(block)] = block
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_void_p))[0] = ctypes.addressof(block)

    def cuMemsetD32_v2(self, pointer, value, count):
        self.memory[pointer.value][:] = [value] * count.value

    def cuMemcpyDtoH_v2(self, target, pointer, size):
        ctypes.memmove(target, pointer, size.value)

    def ncclGetUniqueId(self, pointer):
        ctypes.memmove(pointer, self.ID, 128)

    def ncclCommInitRank(self, group, ranks, unique, rank):
        return 0 if (bytes(unique), ranks) == (self.ID, 2) else 4

    def ncclAllReduce(self, own, sums, *_):
        self.given.append(self.memory[own.value])
        self.meeting.wait(60)
        self.memory[sums.value][:] = list(map(sum, zip(*self.given, strict=True)))


def test_two_ranks_share_an_id_and_read_back_their_sum(address, monkeypatch):
    driver = Driver()
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    results = each(lambda rank: probe_cuda.main("all-reduce", rank, "2", *map(str, address)), "01")
    assert [result["sums"] for result in results] == [[3], [3]]


def test_a_gpu_that_does_nothing_or_returns_an_error_is_noticed(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    gpu = probe_cuda.Gpu(probe_cuda.Library("libcuda.so.1"), 0)
    assert gpu.describe()["works"]
    driver.cuMemsetD32_v2 = lambda *_: 0
    assert not gpu.describe()["works"]
    driver.cuInit = lambda _: 802
    with pytest.raises(RuntimeError, match="cuInit returned error 802"):
        probe_cuda.main("devices")
