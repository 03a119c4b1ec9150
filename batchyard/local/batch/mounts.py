"""Mount a pool's file systems on a node: a link to the folder of each share or container."""

import re
from pathlib import Path, PurePosixPath

from ..arm.firewall import admits_subnet
from ..arm.kinds import BLOB_CONTAINER, STORAGE_ACCOUNT
from ..arm.pool_network import subnet_of
from ..arm.pool_rules import FILE_URL
from ..arm.registry import Registry, Resource
from ..arm.roles import allows
from ..folders import make_under
from ..wire import Json
from .model import Node

_SERVICES = {
    "azureFileShareConfiguration": "file",
    "azureBlobFileSystemConfiguration": "blob",
    "nfsMountConfiguration": "nfs",
}
_LOGS = {"file": "fshare", "blob": "bfuse", "nfs": "nfs"}


class _MountFailed(Exception):
    pass


def mount_all(node: Node) -> list[Json]:
    """Return the node's errors, one for each mount that failed."""
    errors = []
    node.mount_fault = "mount-failure" in node.pool.faults
    for entry in node.pool.definition.get("mountConfiguration", ()):
        [(kind, mount)] = entry.items()
        service = _SERVICES[kind]
        relative = PurePosixPath(mount["relativeMountPath"])
        link = make_under(node.root, f"fsmounts/{relative.parent}") / relative.name
        link.unlink(missing_ok=True)
        try:
            if node.mount_fault:
                raise _MountFailed("The storage account could not be reached")
            link.symlink_to(
                _source(node.account.machine.registry, service, mount, subnet_of(node.pool.definition))
            )
        except _MountFailed as failure:
            log = f"{_LOGS[service]}-{'-'.join(relative.parts)}.log"
            (node.root / "fsmounts" / log).write_text(f"{failure}\n")
            details = [
                {"name": "RelativeMountPath", "value": str(relative)},
                {"name": "Message", "value": str(failure)},
            ]
            errors.append(
                {"code": "MountConfigurationError", "message": "Mount failed", "errorDetails": details}
            )
    return errors


def _source(registry: Registry, service: str, mount: Json, subnet: str | None) -> Path:
    if service == "nfs":
        if subnet is None:
            raise _MountFailed(f"No route to {mount['source']}: the pool is in no virtual network")
        # NFS exports go in the folder _nfs, which is not a valid name for a storage account.
        return make_under(registry.storage_root, "_nfs/" + re.sub(r"[^\w.-]+", "_", mount["source"]))
    account = registry.named(STORAGE_ACCOUNT, mount["accountName"])
    if account is None:
        raise _MountFailed(f"The storage account {mount['accountName']} does not exist")
    if not admits_subnet(registry, account, service, subnet):
        raise _MountFailed(f"Permission denied: the firewall of {account.name} refuses this node")
    if service == "file":
        url = FILE_URL.fullmatch(mount["azureFileUrl"])
        if url is None or url[1] != account.name:
            raise _MountFailed(f"{mount['azureFileUrl']} is not in the account {account.name}")
        name = url[2]
    else:
        name = mount["containerName"]
    _authorize(registry, account, name, mount)
    folder = registry.storage_folder(account, service, name)
    if folder is None:
        raise _MountFailed(f"{name} does not exist in the account {account.name}")
    return folder


def _authorize(registry: Registry, account: Resource, name: str, mount: Json) -> None:
    if reference := mount.get("identityReference"):
        identity = registry.get(reference["resourceId"])
        container = f"{account.id}/{BLOB_CONTAINER.segment}/{name}"
        if identity is None or not allows(registry, "blob/write", container, identity):
            raise _MountFailed(
                f"Permission denied: the identity is not a Storage Blob Data Contributor of {name}"
            )
    elif not account.inputs.get("allowSharedKeyAccess", True):
        raise _MountFailed(f"Permission denied: the account {account.name} does not allow shared keys")
    elif mount["accountKey"] not in account.generated["keys"]:
        raise _MountFailed(f"Permission denied: the key is not one of the account {account.name}")
