"""What Azure refuses in a pool's definition."""

import json
import re
from pathlib import PurePosixPath

from ..autoscale.syntax import parse
from ..autoscale.values import FormulaError
from ..wire import ApiError, Json, invalid_value, missing_property, not_implemented, parse_duration
from .kinds import IDENTITY
from .pool_network import check_pool_network
from .registry import Registry

FILE_URL = re.compile(r"https://([a-z0-9]+)\.file\.core\.windows\.[a-z]+/([a-z0-9-]+)/?")

ZERO_NODE_PROPERTIES = (
    "vmSize",
    "deploymentConfiguration",
    "mountConfiguration",
    "networkConfiguration",
    "interNodeCommunication",
    "taskSlotsPerNode",
    "taskSchedulingPolicy",
    "userAccounts",
    "upgradePolicy",
    "displayName",
    "targetNodeCommunicationMode",
)

_AGENTS = {
    "microsoft-dsvm/ubuntu-hpc/2404": "batch.node.ubuntu 24.04",
    "microsoft-dsvm/ubuntu-hpc/2404-rocm": "batch.node.ubuntu 24.04",
    "microsoft-dsvm/ubuntu-hpc/2204": "batch.node.ubuntu 22.04",
    "canonical/ubuntu-24_04-lts/server": "batch.node.ubuntu 24.04",
    "canonical/0001-com-ubuntu-server-jammy/22_04-lts": "batch.node.ubuntu 22.04",
}
_LIVE_AGENTS = {*_AGENTS.values(), "batch.node.el 8", "batch.node.el 9"}
_RETIRED_IMAGES = re.compile(r"microsoft-azure-batch/.*|microsoft-dsvm/ubuntu-hpc/(1804|2004)|.*/centos.*")
_VM_SIZE = re.compile(r"standard_[a-z]+(\d+)[-\w]*", re.IGNORECASE)
_MAX_MOUNTS = 10
_MAX_START_TASK = 32_768


def check_pool(pool: Json, registry: Registry) -> None:
    _check_size(pool)
    _check_image(pool.get("deploymentConfiguration", {}).get("virtualMachineConfiguration"))
    check_scaling(pool.get("scaleSettings", {}))
    _check_start_task(pool.get("startTask"))
    _check_mounts(pool)
    check_pool_network(pool, registry)
    for identity in pool_identities(pool):
        found = registry.get(identity)
        if found is None or found.kind is not IDENTITY:
            raise invalid_value("identity.userAssignedIdentities", f"{identity} does not exist")
    for feature in ("applicationPackages", "certificates"):
        if pool.get(feature):
            raise not_implemented(f"a pool's {feature}")


def check_pool_update(old: Json, new: Json, nodes: int) -> None:
    """Azure has refused a PUT over properties that had not changed, so here none passes while there are nodes."""
    if nodes:
        changed = (name for name in ZERO_NODE_PROPERTIES if old.get(name) != new.get(name))
        name = next(changed, "deploymentConfiguration")
        message = f"The property {name} cannot be updated while the pool has nodes."
        raise ApiError(400, "PropertyCannotBeUpdated", message)


def pool_identities(pool: Json) -> list[str]:
    return [identity.lower() for identity in pool.get("identity", {}).get("userAssignedIdentities", [])]


def check_formula(formula: str) -> None:
    try:
        parse(formula)
    except FormulaError as error:
        raise ApiError(
            400, error.code, f"The autoscale formula is not valid. {error}", Message=error
        ) from None


def _check_size(pool: Json) -> None:
    if "vmSize" not in pool:
        raise missing_property("vmSize")
    size = _VM_SIZE.fullmatch(pool["vmSize"])
    if not size:
        raise invalid_value("vmSize", f"{pool['vmSize']} is not a virtual machine size")
    most = min(4 * int(size[1]), 256)
    if not 1 <= pool.get("taskSlotsPerNode", 1) <= most:
        raise invalid_value("taskSlotsPerNode", f"{pool['vmSize']} takes 1 to {most} slots")


def _check_image(machine: Json | None) -> None:
    if machine is None:
        raise missing_property("deploymentConfiguration.virtualMachineConfiguration")
    if "containerConfiguration" in machine:
        raise not_implemented("a pool's containerConfiguration")
    reference, agent = machine["imageReference"], machine["nodeAgentSkuId"].lower()
    parts = [reference.get(part, "") for part in ("publisher", "offer", "sku")]
    custom = any(key in reference for key in ("id", "sharedGalleryImageId", "communityGalleryImageId"))
    if any(parts) if custom else not all(parts):
        raise invalid_value("imageReference", "give either publisher, offer and sku, or an image id")
    image = "/".join(parts).lower()
    if _RETIRED_IMAGES.fullmatch(image):
        raise invalid_value("imageReference", f"{image} is no longer supported")
    if agent not in _LIVE_AGENTS:
        raise invalid_value("nodeAgentSkuId", f"{agent} is not a supported Linux node agent")
    if _AGENTS.get(image, agent) != agent:
        raise invalid_value("nodeAgentSkuId", f"{image} needs {_AGENTS[image]}")


def check_scaling(settings: Json) -> None:
    if len(settings) > 1:
        raise invalid_value("scaleSettings", "fixedScale and autoScale exclude each other")
    if auto := settings.get("autoScale"):
        check_formula(auto["formula"])
        _check_duration("evaluationInterval", auto.get("evaluationInterval", "PT15M"))
    fixed = settings.get("fixedScale", {})
    _check_duration("resizeTimeout", fixed.get("resizeTimeout", "PT15M"))
    for target in ("targetDedicatedNodes", "targetLowPriorityNodes"):
        if fixed.get(target, 0) < 0:
            raise invalid_value(target, "it cannot be negative")


def _check_duration(name: str, text: str) -> None:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise invalid_value(name, str(error)) from None
    if not 5 * 60 <= seconds <= 168 * 3600:
        raise invalid_value(name, "it must lie between 5 minutes and 168 hours")


def _check_start_task(task: Json | None) -> None:
    if task is None:
        return
    if not task.get("commandLine"):
        raise missing_property("startTask.commandLine")
    if len(json.dumps(task, separators=(",", ":"), ensure_ascii=False)) > _MAX_START_TASK:
        raise invalid_value("startTask", f"it is larger than {_MAX_START_TASK} characters in total")
    for feature in ("containerSettings", "resourceFiles"):
        if task.get(feature):
            raise not_implemented(f"a start task's {feature}")


def _check_mounts(pool: Json) -> None:
    mounts = pool.get("mountConfiguration", [])
    if len(mounts) > _MAX_MOUNTS:
        raise invalid_value("mountConfiguration", f"a pool has at most {_MAX_MOUNTS} mounts")
    paths: list[PurePosixPath] = []
    for entry in mounts:
        if len(entry) != 1:
            raise invalid_value("mountConfiguration", "each entry holds exactly one kind of file system")
        [(kind, mount)] = entry.items()
        _check_mount(kind, mount, pool_identities(pool))
        path = PurePosixPath(mount["relativeMountPath"])
        if path.is_absolute() or not path.parts or ".." in path.parts:
            raise invalid_value("relativeMountPath", f"{path} does not lie within the mounts directory")
        if any(path.is_relative_to(other) or other.is_relative_to(path) for other in paths):
            raise invalid_value("relativeMountPath", f"{path} overlaps another mount")
        paths.append(path)


def _check_mount(kind: str, mount: Json, identities: list[str]) -> None:
    if kind == "azureFileShareConfiguration":
        if not FILE_URL.fullmatch(mount["azureFileUrl"]):
            raise invalid_value(
                "azureFileUrl", "it must be the account's file endpoint followed by the share"
            )
    elif kind == "azureBlobFileSystemConfiguration":
        if sum(key in mount for key in ("accountKey", "sasKey", "identityReference")) != 1:
            raise invalid_value(kind, "give exactly one of accountKey, sasKey and identityReference")
        if "sasKey" in mount:
            raise not_implemented("mounting with a sasKey")
        reference = mount.get("identityReference")
        if reference is not None and reference.get("resourceId", "").lower() not in identities:
            raise invalid_value("identityReference", "the identity is not one of the pool's")
    elif kind == "nfsMountConfiguration":
        if not re.fullmatch(r"[^:/]+:/.*", mount["source"]):
            raise invalid_value("source", "it must be host:/path")
    else:
        raise not_implemented(kind)
