"""Use a node's GPUs through the CUDA driver and NCCL, and print the result as JSON. `probe.py` runs it.

It calls the image's own libraries, so a job needs to install nothing.
"""

import ctypes
import json
import socket
import sys
import time
from typing import Any

_COUNT = 1 << 18
_NCCL_INT32, _NCCL_SUM = 2, 0
Numbers = ctypes.c_int32 * _COUNT


class UniqueId(ctypes.Structure):
    """ncclUniqueId, by which ranks find each other."""

    _fields_ = [("internal", ctypes.c_ubyte * 128)]


class Library:
    """A C library whose functions return 0 for success."""

    def __init__(self, name: str) -> None:
        self._library = ctypes.CDLL(name)

    def call(self, function: str, *arguments: Any) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise RuntimeError(f"{function} returned error {code}")


class Gpu:
    def __init__(self, cuda: Library, index: int) -> None:
        self._cuda, self._device, context = cuda, ctypes.c_int(), ctypes.c_void_p()
        cuda.call("cuDeviceGet", ctypes.byref(self._device), index)
        cuda.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device)
        cuda.call("cuCtxSetCurrent", context)

    def describe(self) -> dict[str, Any]:
        name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        self._cuda.call("cuDeviceGetName", name, len(name), self._device)
        self._cuda.call("cuDeviceGetUuid", uuid, self._device)
        return {"name": name.value.decode(), "uuid": uuid.raw.hex(), "works": self.read(self.fill(7)) == [7]}

    def fill(self, value: int) -> ctypes.c_void_p:
        """New memory on the GPU, which the GPU fills with `value`."""
        memory = ctypes.c_void_p()
        self._cuda.call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(ctypes.sizeof(Numbers)))
        self._cuda.call("cuMemsetD32_v2", memory, value, ctypes.c_size_t(_COUNT))
        return memory

    def read(self, memory: ctypes.c_void_p) -> list[int]:
        """The distinct values in `memory`."""
        numbers = Numbers()
        self._cuda.call("cuCtxSynchronize")
        self._cuda.call("cuMemcpyDtoH_v2", numbers, memory, ctypes.c_size_t(ctypes.sizeof(Numbers)))
        return sorted(set(numbers))


def devices(cuda: Library) -> dict[str, Any]:
    cuda.call("cuDeviceGetCount", ctypes.byref(count := ctypes.c_int()))
    return {"devices": [Gpu(cuda, index).describe() for index in range(count.value)]}


def all_reduce(cuda: Library, rank: int, ranks: int, address: tuple[str, int]) -> dict[str, Any]:
    """Each rank gives its number plus one, and reports the sums that it gets back."""
    try:
        nccl = Library("libnccl.so.2")
    except OSError as error:
        return {"missing": str(error)}
    gpu, unique, version, group = Gpu(cuda, 0), UniqueId(), ctypes.c_int(), ctypes.c_void_p()
    nccl.call("ncclGetVersion", ctypes.byref(version))
    if rank == 0:
        nccl.call("ncclGetUniqueId", ctypes.byref(unique))
    unique = UniqueId.from_buffer_copy(broadcast(bytes(unique), rank, ranks, address))
    nccl.call("ncclCommInitRank", ctypes.byref(group), ranks, unique, rank)
    own, sums = gpu.fill(rank + 1), gpu.fill(0)
    nccl.call("ncclAllReduce", own, sums, ctypes.c_size_t(_COUNT), _NCCL_INT32, _NCCL_SUM, group, None)
    result = {"version": version.value, "sums": gpu.read(sums)}
    nccl.call("ncclCommDestroy", group)
    return result


def broadcast(data: bytes, rank: int, ranks: int, address: tuple[str, int]) -> bytes:
    """Rank 0's `data`, on every rank. It waits for ever, and `probe.py` sets the limit."""
    if rank == 0:
        with socket.create_server(address) as server:
            for _ in range(ranks - 1):
                with server.accept()[0] as peer:
                    peer.sendall(data)
        return data
    while True:
        try:
            with socket.create_connection(address) as peer, peer.makefile("rb") as stream:
                return stream.read()
        except ConnectionRefusedError:
            time.sleep(0.2)


def main(task: str, *arguments: str) -> dict[str, Any]:
    (cuda := Library("libcuda.so.1")).call("cuInit", 0)
    if task == "devices":
        return devices(cuda)
    rank, ranks, host, port = arguments
    return all_reduce(cuda, int(rank), int(ranks), (host, int(port)))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
