"""A Batch account's core quota. It has none unless it was provided with one."""

import re

from ..wire import Json
from .registry import Resource


def limit_of(account: Resource) -> int | None:
    """The account's core quota. It applies to dedicated nodes and to Spot nodes separately."""
    return account.generated.get("cores")


def cores_of(vm_size: str) -> int:
    return int(re.findall(r"\d+", vm_size)[0])


def quota_of(account: Resource) -> Json:
    cores = 1_000_000 if (limit := limit_of(account)) is None else limit
    family = account.generated.get("family")
    return {
        "dedicatedCoreQuota": cores,
        "lowPriorityCoreQuota": cores,
        "dedicatedCoreQuotaPerVMFamilyEnforced": family is not None,
        "dedicatedCoreQuotaPerVMFamily": [{"name": family, "coreQuota": cores}] if family else [],
    }
