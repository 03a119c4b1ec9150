"""What each resource type does beyond existing: its rules, its outputs, and what stands behind it."""

import asyncio
import base64
import re
import secrets
import uuid

from ..batch.jobs import ACTIVE_JOB_QUOTA
from ..batch.service import BatchService
from ..folders import make_under, remove_tree
from ..wire import ApiError, Json, invalid_value
from . import kinds
from .firewall import check_firewall
from .pool_rules import check_pool, check_pool_update
from .pool_view import pool_outputs
from .quota import pool_limit_of, quota_of
from .registry import Registry, Resource
from .roles import grant

_ROLE_DEFINITION = re.compile(
    rf"(/subscriptions/{kinds.GUID})?/providers/Microsoft\.Authorization/roleDefinitions/{kinds.GUID}",
    re.IGNORECASE,
)
_SKU = re.compile(r"Standard(V2)?_(LRS|ZRS|GRS|GZRS)|Standard_RAGZ?RS|Premium(V2)?_(LRS|ZRS)")


class Behaviour:
    """The default: a resource that only exists."""

    def __init__(self, registry: Registry, batch: BatchService) -> None:
        self.registry = registry
        self.batch = batch
        self.faults = batch.machine.traffic.subscription_faults

    def check(self, resource: Resource, old: Resource | None) -> None:
        """Raise what Azure would answer to this creation or update."""

    def check_delete(self, resource: Resource) -> None:
        """Raise what Azure would answer to deleting this resource on its own."""

    def generate(self, resource: Resource) -> Json:
        """What Azure chooses once, at creation."""
        return {}

    def outputs(self, resource: Resource) -> Json:
        return {}

    def apply(self, resource: Resource) -> None:
        """Make the data plane agree with the resource. Also called for each one when the server starts."""

    async def remove(self, resource: Resource) -> None:
        """Undo `apply`."""

    def _pool_count(self, account: Resource) -> int:
        return sum(other.kind == kinds.POOL for other in self.registry.under(account))

    def _pool_quota(self, account: Resource) -> int:
        return self._pool_count(account) if "pool-quota" in self.faults else pool_limit_of(account)


class _ResourceGroup(Behaviour):
    def outputs(self, resource: Resource) -> Json:
        return {"properties": {"provisioningState": "Succeeded"}}


class _StorageAccount(Behaviour):
    def check(self, resource: Resource, old: Resource | None) -> None:
        sku, kind = resource.inputs["sku"]["name"], resource.inputs["kind"]
        if not _SKU.fullmatch(sku):
            raise invalid_value("sku.name", f"{sku} is not a storage SKU")
        if kind not in ("Storage", "StorageV2", "BlobStorage", "FileStorage", "BlockBlobStorage"):
            raise invalid_value("kind", f"{kind} is not a kind of storage account")
        if kind in ("FileStorage", "BlockBlobStorage") and sku.startswith("Standard_"):
            raise invalid_value("sku.name", f"a {kind} account cannot be {sku}")
        check_firewall(resource.inputs, self.registry)
        _check_name_is_free(resource, old, self.faults)

    def generate(self, resource: Resource) -> Json:
        return {"keys": [base64.b64encode(secrets.token_bytes(64)).decode() for _ in range(2)]}

    def outputs(self, resource: Resource) -> Json:
        endpoints = {
            name: f"https://{resource.name}.{name}.core.windows.invalid/" for name in _services(resource)
        }
        return {
            "primaryEndpoints": endpoints,
            "primaryLocation": resource.inputs["location"],
            "creationTime": resource.generated["created"],
            "provisioningState": "Succeeded",
            "statusOfPrimary": "available",
        }

    async def remove(self, resource: Resource) -> None:
        await asyncio.to_thread(remove_tree, self.registry.storage_root / resource.name)


def _check_name_is_free(account: Resource, old: Resource | None, faults: set[str]) -> None:
    if old is None and "name-taken" in faults:
        raise ApiError(409, str(account.kind.name_taken), f"The name {account.name} is already taken.")


def _services(account: Resource) -> tuple[str, ...]:
    kind = account.inputs["kind"]
    if kind == "FileStorage":
        return ("file",)
    return (
        ("blob",)
        if "Blob" in kind or account.inputs["sku"]["name"].startswith("Premium")
        else ("blob", "file")
    )


class _Container(Behaviour):
    service = "blob"

    def check(self, resource: Resource, old: Resource | None) -> None:
        account = self.registry.get(resource.kind.parent_id(resource.inputs))
        if account and self.service not in _services(account):
            message = f"The account {account.name} has no {self.service} service."
            raise ApiError(400, "FeatureNotSupportedForAccount", message)

    def apply(self, resource: Resource) -> None:
        make_under(self.registry.storage_root, self._folder(resource))

    async def remove(self, resource: Resource) -> None:
        await asyncio.to_thread(remove_tree, self.registry.storage_root / self._folder(resource))

    def _folder(self, resource: Resource) -> str:
        return f"{resource.inputs['accountName'].lower()}/{self.service}/{resource.name}"


class _Share(_Container):
    service = "file"

    def check(self, resource: Resource, old: Resource | None) -> None:
        super().check(resource, old)
        if not 1 <= resource.inputs.get("shareQuota", 1) <= 102_400:
            raise invalid_value("shareQuota", "it must lie between 1 and 102400 GiB")


class _Identity(Behaviour):
    def generate(self, resource: Resource) -> Json:
        return {"principalId": str(uuid.uuid4()), "clientId": str(uuid.uuid4())}

    def outputs(self, resource: Resource) -> Json:
        return {
            "tenantId": kinds.TENANT,
            **{key: resource.generated[key] for key in ("principalId", "clientId")},
        }


class _RoleAssignment(Behaviour):
    def check(self, resource: Resource, old: Resource | None) -> None:
        inputs = resource.inputs
        if not re.fullmatch(kinds.GUID, inputs["principalId"]):
            raise ApiError(
                400, "InvalidPrincipalId", f"The principal id {inputs['principalId']} is not a GUID."
            )
        if not _ROLE_DEFINITION.fullmatch(inputs["roleDefinitionId"]):
            message = f"{inputs['roleDefinitionId']} is not the id of a role definition."
            raise ApiError(400, "InvalidRoleDefinitionId", message)
        if (
            self._to_identity(resource)
            and inputs.get("principalType", "ServicePrincipal") != "ServicePrincipal"
        ):
            message = f"The principal is a ServicePrincipal, not a {inputs['principalType']}."
            raise ApiError(400, "UnmatchedPrincipalType", message)
        if old is not None and grant(old) != grant(resource):
            message = "The principal, role and scope of an assignment cannot be updated."
            raise ApiError(400, "RoleAssignmentUpdateNotPermitted", message)
        if old is None and grant(resource) in map(grant, self.registry.all(kinds.ROLE_ASSIGNMENT)):
            raise ApiError(409, "RoleAssignmentExists", "The role assignment already exists.")

    def generate(self, resource: Resource) -> Json:
        # This is stored, because a role assignment outlives the identity that it names.
        return {"toManagedIdentity": self._to_identity(resource)}

    def outputs(self, resource: Resource) -> Json:
        return {"scope": resource.inputs["scope"], "createdOn": resource.generated["created"]}

    def _to_identity(self, resource: Resource) -> bool:
        principal = resource.inputs["principalId"].lower()
        return any(found.generated["principalId"] == principal for found in self.registry.all(kinds.IDENTITY))


class _BatchAccount(Behaviour):
    def check(self, resource: Resource, old: Resource | None) -> None:
        storage = resource.inputs.get("autoStorage", {}).get("storageAccountId")
        if storage is not None and self.registry.get(storage) is None:
            raise invalid_value("autoStorage.storageAccountId", f"{storage} does not exist")
        _check_name_is_free(resource, old, self.faults)
        if old is None and "account-quota" in self.faults:
            message = "The regional Batch account quota for the specified subscription has been reached."
            raise ApiError(409, "SubscriptionQuotaExceeded", message)

    def outputs(self, resource: Resource) -> Json:
        domain = f"{resource.inputs['location']}.batch.azure.invalid"
        defaults = {
            "poolAllocationMode": "BatchService",
            "publicNetworkAccess": "Enabled",
            "encryption": {"keySource": "Microsoft.Batch"},
            "identity": {"type": "None"},
        }
        return {
            **{key: value for key, value in defaults.items() if key not in resource.inputs},
            "accountEndpoint": f"{resource.name}.{domain}",
            "nodeManagementEndpoint": f"{uuid.uuid5(uuid.NAMESPACE_URL, resource.id)}.service.{domain}",
            "privateEndpointConnections": [],
            "activeJobAndJobScheduleQuota": ACTIVE_JOB_QUOTA,
            **quota_of(resource, gpus="no-gpu-cores" not in self.faults),
            "poolQuota": self._pool_quota(resource),
            "provisioningState": "Succeeded",
        }

    def apply(self, resource: Resource) -> None:
        self.batch.open_account(resource.name)

    async def remove(self, resource: Resource) -> None:
        await self.batch.delete_account(resource.name)


class _Pool(Behaviour):
    def check(self, resource: Resource, old: Resource | None) -> None:
        check_pool(resource.inputs, self.registry)
        pool = self.batch.find_pool(resource.inputs["accountName"], resource.name)
        if pool is not None and pool.state == "deleting":
            raise ApiError(409, "PoolBeingDeleted", "The pool has been marked for deletion.")
        if old is not None and pool is not None:
            check_pool_update(old.inputs, resource.inputs, len(pool.nodes))
        account = self.registry.get(resource.kind.parent_id(resource.inputs))
        if old is None and account and self._pool_count(account) >= self._pool_quota(account):
            raise ApiError(409, "PoolQuotaReached", "The account has reached its quota of pools.")

    def outputs(self, resource: Resource) -> Json:
        return pool_outputs(resource, self.batch.find_pool(resource.inputs["accountName"], resource.name))

    def apply(self, resource: Resource) -> None:
        self.batch.put_pool(resource.inputs["accountName"], resource.inputs)

    async def remove(self, resource: Resource) -> None:
        await self.batch.delete_pool(resource.inputs["accountName"], resource.name)


BEHAVIOURS: dict[kinds.Kind, type[Behaviour]] = {
    kinds.RESOURCE_GROUP: _ResourceGroup,
    kinds.STORAGE_ACCOUNT: _StorageAccount,
    kinds.FILE_SHARE: _Share,
    kinds.BLOB_CONTAINER: _Container,
    kinds.IDENTITY: _Identity,
    kinds.ROLE_ASSIGNMENT: _RoleAssignment,
    kinds.BATCH_ACCOUNT: _BatchAccount,
    kinds.POOL: _Pool,
}
