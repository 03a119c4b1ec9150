"""Compare what pools may need with a Batch account's core quota."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from batchyard.spec.stack import PoolSpec

_SPOT, _DEDICATED = "Spot cores", "dedicated cores in all"


@dataclass(frozen=True)
class Quota:
    """A Batch account's core quotas. A limit that the account does not set is None, or is missing from the families."""

    dedicated: int | None = None
    spot: int | None = None
    families: Mapping[str, int] = field(default_factory=dict)


def shortfalls(pools: Mapping[str, PoolSpec], quota: Quota, account: str) -> Iterator[str]:
    """A sentence for each limit that would keep the pools below their max_nodes."""
    sharing: dict[tuple[str, int], dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, pool in pools.items():
        if pool.size and pool.max_nodes:
            for limit in _limits(pool.size.family, pool.spot, quota):
                sharing[limit][name] = pool.max_nodes, pool.size.vcpus
    for (what, available), users in sharing.items():
        needed = sum(nodes * cores for nodes, cores in users.values())
        if needed <= available:
            continue
        names = ", ".join(f"'{name}' ({pools[name].max_nodes} x {pools[name].vm_size})" for name in users)
        starved = available < min(cores for _, cores in users.values())
        yield (
            f"Quota for the pool {names}: {needed} {what} needed, {available} available. "
            f"{'No node can start, so runs will wait' if starved else 'Some nodes will not start'}. "
            f"To ask for more, open the Batch account {account} in the Azure portal, "
            "then Quotas, then Request quota increase."
        )


def _limits(family: str, spot: bool, quota: Quota) -> Iterator[tuple[str, int]]:
    if spot:
        if quota.spot is not None:
            yield _SPOT, quota.spot
        return
    if quota.families:
        by_name = {_plain(name): cores for name, cores in quota.families.items()}
        yield f"cores of the family '{family}'", by_name.get(_plain(family), 0)
    if quota.dedicated is not None:
        yield _DEDICATED, quota.dedicated


def _plain(family: str) -> str:
    """A VM family's name in a form that can be compared, since Azure spells it in several ways."""
    return family.lower().replace(" ", "")
