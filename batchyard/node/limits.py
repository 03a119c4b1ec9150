"""Give jobs the resource limits that Azure's HPC image gives a login. A Batch task is no login, and misses them."""

import resource
from contextlib import suppress

# NCCL over InfiniBand locks its buffers in memory, and data loaders open many files.
_WANTED = {resource.RLIMIT_MEMLOCK: resource.RLIM_INFINITY, resource.RLIMIT_NOFILE: 1 << 20}


def raise_limits() -> None:
    """Raise this process's limits, which its commands inherit, as far as the system allows. None is lowered."""
    for kind, wanted in _WANTED.items():
        soft, hard = resource.getrlimit(kind)
        for limit in (min(wanted, hard, key=_size), wanted):
            with suppress(ValueError, OSError):
                resource.setrlimit(kind, (max(soft, limit, key=_size), max(hard, limit, key=_size)))


def container_limits() -> list[str]:
    """The options that give a container the runner's limits, which it would not inherit."""
    files, memory = (
        resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)
    )
    options = [f"--ulimit=nofile={min(files, _WANTED[resource.RLIMIT_NOFILE], key=_size)}"]
    return [*options, "--ulimit=memlock=-1"] if memory == resource.RLIM_INFINITY else options


def _size(limit: int) -> float:
    return float("inf") if limit == resource.RLIM_INFINITY else limit
