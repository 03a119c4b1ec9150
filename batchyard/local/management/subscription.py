"""What the local subscription says of itself, with and without injected faults."""

from dataclasses import dataclass

from ..arm import kinds
from ..arm.manager import ResourceManager
from ..arm.registry import Registry, Resource
from ..arm.vm_sizes import OFFERED, VmSize
from ..wire import ApiError, Json, invalid_value, missing_property

_ACCOUNTS = 3
_PROVIDERS = {kind.arm_type.partition("/")[0] for kind in kinds.KINDS.values()}
_ROLES = {
    "reader": (["*/read"], []),
    "contributor": (
        ["*"],
        [f"Microsoft.Authorization/{action}" for action in ("*/Delete", "*/Write", "elevateAccess/Action")],
    ),
}
_OWNER: tuple[list[str], list[str]] = (["*"], [])
# Resource Manager has these beside `properties`, where azure-native has all of them in one mapping.
_ENVELOPE = ("name", "type", "location", "tags", "etag", "identity", "sku", "kind")


@dataclass(frozen=True)
class Subscription:
    registry: Registry
    manager: ResourceManager
    faults: set[str]

    def admit(self) -> None:
        if "signed-out" in self.faults:
            raise ApiError(401, "ExpiredAuthenticationToken", "The access token has expired.")
        if "management-errors" in self.faults:
            raise ApiError(500, "InternalServerError", "Encountered an internal server error.")

    def describe(self) -> Json:
        return {
            "id": kinds.ROOT,
            "subscriptionId": kinds.SUBSCRIPTION,
            "tenantId": kinds.TENANT,
            "displayName": "Local",
            "state": "Disabled" if "subscription-disabled" in self.faults else "Enabled",
        }

    def provider(self, namespace: str) -> Json:
        name = next((known for known in _PROVIDERS if known.lower() == namespace), None)
        if name is None:
            raise ApiError(
                404, "InvalidResourceNamespace", f"The resource namespace '{namespace}' is invalid."
            )
        absent = name == "Microsoft.Batch" and "unregistered" in self.faults
        return {
            "id": f"{kinds.ROOT}/providers/{name}",
            "namespace": name,
            "registrationState": "NotRegistered" if absent else "Registered",
        }

    def permissions(self, scope: str) -> list[Json]:
        if scope != kinds.ROOT:
            self.require(scope)
        actions, excluded = next((role for name, role in _ROLES.items() if name in self.faults), _OWNER)
        return [{"actions": actions, "notActions": excluded, "dataActions": [], "notDataActions": []}]

    def check_region(self, region: str) -> None:
        if "no-region" in self.faults:
            message = f"No registered resource provider found for location '{region}' and type 'locations'."
            raise ApiError(400, "NoRegisteredProviderFound", message)

    def account_quota(self, region: str) -> Json:
        """Three, as on Azure. Unless a fault says otherwise it grows, so that there is room for one more."""
        self.check_region(region)
        used = sum(account.inputs["location"] == region for account in self.registry.all(kinds.BATCH_ACCOUNT))
        return {"accountQuota": used if "account-quota" in self.faults else max(_ACCOUNTS, used + 1)}

    def sizes(self, region: str) -> list[Json]:
        self.check_region(region)
        ended = {"batchSupportEndOfLife": "2025-01-01T00:00:00Z"} if "sizes-retired" in self.faults else {}
        return [_sku(size) | ended for size in OFFERED if not (size.gpus and "no-gpu-sizes" in self.faults)]

    def name_availability(self, kind: kinds.Kind, body: Json) -> Json:
        """An account of one's own takes its name too."""
        if not isinstance(name := body.get("name"), str):
            raise missing_property("name")
        if body.get("type") != kind.arm_type:
            raise invalid_value("type", f"it must be {kind.arm_type}")
        if problem := kind.name_problem(name):
            return {"nameAvailable": False, "reason": "Invalid", "message": problem}
        if self.registry.named(kind, name) or "name-taken" in self.faults:
            message = f"An account named '{name}' is already in use."
            return {"nameAvailable": False, "reason": "AlreadyExists", "message": message}
        return {"nameAvailable": True}

    def require(self, resource_id: str) -> Resource:
        if resource := self.registry.get(resource_id):
            return resource
        group = resource_id.split("/")[:5]
        if self.registry.get("/".join(group)) is None:
            raise ApiError(404, "ResourceGroupNotFound", f"Resource group '{group[-1]}' could not be found.")
        raise ApiError(404, "ResourceNotFound", f"The resource '{resource_id}' was not found.")

    async def resource(self, resource_id: str) -> Json:
        found = await self.manager.handle("read", {"id": self.require(resource_id).id})
        flat = {key: value for key, value in found["outputs"].items() if key != "azureApiVersion"}
        envelope = {key: flat.pop(key) for key in _ENVELOPE if key in flat}
        return {"id": found["id"], **envelope, "properties": flat.get("properties", flat)}

    async def list_of(self, kind: kinds.Kind, parent: str) -> list[Json]:
        inside = [
            found.id for found in self.registry.all(kind) if found.id.lower().startswith(f"{parent.lower()}/")
        ]
        return [await self.resource(resource_id) for resource_id in inside]


def _sku(size: VmSize) -> Json:
    """Every capability is text, and a size without a GPU has no `GPUs`."""
    values = {"vCPUs": size.cores, "LowPriorityCapable": size.spot} | (
        {"GPUs": size.gpus} if size.gpus else {}
    )
    capabilities = [{"name": name, "value": str(value)} for name, value in values.items()]
    return {"name": size.name, "familyName": size.family, "capabilities": capabilities}
