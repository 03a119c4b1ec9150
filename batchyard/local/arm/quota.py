"""A Batch account's quotas. It has cores enough for any pool, unless it was provided with fewer."""

import re

from ..wire import Json
from .registry import Resource
from .vm_sizes import FAMILIES, OFFERED

_PLENTY = 1_000_000
_POOLS = 100


def limit_of(account: Resource) -> int | None:
    """The account's core quota. It applies to dedicated nodes and to Spot nodes separately."""
    return account.generated.get("cores")


def pool_limit_of(account: Resource) -> int:
    return _POOLS if (pools := account.generated.get("pools")) is None else pools


def cores_of(vm_size: str) -> int:
    return int(re.findall(r"\d+", vm_size)[0])


def quota_of(account: Resource, *, gpus: bool = True) -> Json:
    """The account's core quotas. If its cores were given for one family, every other is listed with none.

    Without `gpus` it is as a new account on Azure often is: with cores in all, but none for a GPU.
    """
    cores = _PLENTY if (limit := limit_of(account)) is None else limit
    by_family = dict.fromkeys(FAMILIES, cores)
    if family := account.generated.get("family"):
        listed = next((name for name in FAMILIES if _plain(name) == _plain(family)), family)
        by_family = dict.fromkeys(FAMILIES, 0) | {listed: cores}
    if not gpus:
        by_family |= {size.family: 0 for size in OFFERED if size.gpus}
    return {
        "dedicatedCoreQuota": cores,
        "lowPriorityCoreQuota": cores if gpus else 0,
        "dedicatedCoreQuotaPerVMFamilyEnforced": True,
        "dedicatedCoreQuotaPerVMFamily": [{"name": name, "coreQuota": n} for name, n in by_family.items()],
    }


def _plain(family: str) -> str:
    return family.lower().replace(" ", "")
