"""Create, read, update and delete resources, on behalf of the stand-in provider."""

from typing import Any

from ..batch.service import BatchService
from ..wire import ApiError, Json, iso_time, not_implemented
from . import kinds
from .behaviour import BEHAVIOURS, Behaviour
from .caller import check_principal_type
from .network import NETWORK_BEHAVIOURS
from .provide import provide
from .registry import Registry, Resource
from .roles import scope_id
from .services import SERVICE_BEHAVIOURS

# Secret inputs, which Azure accepts but never returns.
_WITHHELD = ("accountKey", "sasKey", "password", "sshPrivateKey")
_BEHAVIOURS = BEHAVIOURS | NETWORK_BEHAVIOURS | SERVICE_BEHAVIOURS


class ResourceManager:
    def __init__(self, registry: Registry, batch: BatchService) -> None:
        self._registry = registry
        self._batch = batch
        for kind in kinds.KINDS.values():
            for resource in registry.all(kind):
                self._behaviour(resource).apply(resource)

    async def handle(self, operation: str, body: Json) -> Json:
        match operation:
            case "create" | "update":
                return self._put(body["token"], body["stack"], body["inputs"], operation == "create")
            case "read":
                resource = self._registry.get(body["id"])
                return self._describe(resource) if resource else {}
            case "delete":
                await self._delete(body["id"])
                return {}
            case "listStorageAccountKeys":
                return self._list_keys(body)
            case "get":
                found = self._describe(self._require(body["id"]))
                return {"id": found["id"], **found["outputs"]}
            case "provide":
                return provide(self._registry, self._put, body)
        raise not_implemented(f"the management operation {operation}")

    def _behaviour(self, resource: Resource) -> Behaviour:
        return _BEHAVIOURS.get(resource.kind, Behaviour)(self._registry, self._batch)

    def _put(self, token: str, stack: str, inputs: Json, create: bool) -> Json:
        if token not in kinds.KINDS:
            raise not_implemented(f"the resource type {token}")
        kind = kinds.KINDS[token]
        if problem := kind.name_problem(inputs[kind.name_input]):
            raise ApiError(400, "InvalidResourceName", problem)
        inputs = {key: value for key, value in inputs.items() if key not in kind.written_by_azure}
        resource = Resource(token, kind.resource_id(inputs), stack, inputs)
        parent = self._parent(resource)
        _check_tags(inputs.get("tags", {}))
        if kind.located:
            inputs["location"] = _location(inputs, parent)
        old = self._registry.get(resource.id)
        if old is not None and create:
            raise ApiError(409, "ResourceExists", f"cannot create already existing resource '{resource.id}'")
        if old is None and kind.name_taken and self._registry.named(kind, resource.name):
            raise ApiError(409, kind.name_taken, f"The name {resource.name} is already taken.")
        behaviour = self._behaviour(resource)
        behaviour.check(resource, old)
        if kind is kinds.ROLE_ASSIGNMENT:
            check_principal_type(inputs)
        resource.generated = old.generated if old else {"created": iso_time(), **behaviour.generate(resource)}
        self._registry.save(resource)
        behaviour.apply(resource)
        return self._describe(resource)

    def _parent(self, resource: Resource) -> Resource | None:
        parent_id = scope_id(resource.kind.parent_id(resource.inputs))
        if parent_id == kinds.ROOT:
            return None
        if parent := self._registry.get(parent_id):
            return parent
        if not parent_id.startswith(kinds.ROOT + "/"):
            raise ApiError(404, "SubscriptionNotFound", f"{parent_id} is not in the local subscription.")
        group = "/".join(parent_id.split("/")[:5])
        if self._registry.get(group) is None:
            raise ApiError(404, "ResourceGroupNotFound", f"The resource group {group} could not be found.")
        raise ApiError(404, "ParentResourceNotFound", f"The parent resource {parent_id} could not be found.")

    async def _delete(self, resource_id: str) -> None:
        resource = self._registry.get(resource_id)
        if resource is None:
            return
        self._behaviour(resource).check_delete(resource)
        # Deleting a blob or file service only resets its settings. Its containers and shares stay.
        is_settings = resource.kind in (kinds.BLOB_SERVICE, kinds.FILE_SERVICE)
        for doomed in (*([] if is_settings else self._registry.under(resource)), resource):
            await self._behaviour(doomed).remove(doomed)
            self._registry.remove(doomed)

    def _describe(self, resource: Resource) -> Json:
        kind = resource.kind
        echoed = {key: value for key, value in resource.inputs.items() if key not in kind.address_inputs}
        outputs = {
            **_withhold(echoed),
            "name": resource.name,
            "type": kind.arm_type,
            "azureApiVersion": kind.api_version,
            **self._behaviour(resource).outputs(resource),
        }
        if "userAssignedIdentities" in outputs.get("identity", {}):
            listed = outputs["identity"]["userAssignedIdentities"]
            outputs["identity"]["userAssignedIdentities"] = {key: self._identity_ids(key) for key in listed}
        return {"id": resource.id, "outputs": outputs}

    def _identity_ids(self, resource_id: str) -> Json:
        identity = self._registry.get(resource_id)
        generated = identity.generated if identity else {}
        return {key: generated[key] for key in ("clientId", "principalId") if key in generated}

    def _require(self, resource_id: str) -> Resource:
        if (resource := self._registry.get(resource_id)) is None:
            raise ApiError(404, "ResourceNotFound", f"The resource {resource_id} was not found.")
        return resource

    def _list_keys(self, arguments: Json) -> Json:
        account = self._require(kinds.STORAGE_ACCOUNT.resource_id(arguments))
        common = {"permissions": "FULL", "creationTime": account.generated["created"]}
        keys = enumerate(account.generated["keys"], 1)
        return {"keys": [{"keyName": f"key{number}", "value": key, **common} for number, key in keys]}


def _check_tags(tags: Json) -> None:
    for name, value in tags.items():
        if set(name) & set("<>%&\\?/") or len(name) > 512 or len(value) > 256:
            raise ApiError(400, "InvalidTag", f"The tag {name!r} has a reserved character, or is too long.")


def _location(inputs: Json, parent: Resource | None) -> str:
    location = inputs.get("location") or (parent and parent.inputs.get("location"))
    if not location:
        raise ApiError(400, "LocationRequired", "The location property is required for this definition.")
    if not kinds.region(location).isalnum():
        raise ApiError(400, "LocationNotAvailableForResourceType", f"{location!r} is not an Azure location.")
    return kinds.region(location)


def _withhold(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _withhold(item) for key, item in value.items() if key not in _WITHHELD}
    return [_withhold(item) for item in value] if isinstance(value, list) else value
