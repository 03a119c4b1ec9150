"""What the stand-in `azure-native` provider does, on plain dictionaries. `plugin` connects it to Pulumi."""

import hashlib
import secrets
import uuid
from dataclasses import dataclass

from ..control import LocalCloud
from ..wire import ApiError, Json, missing_property, not_implemented
from . import kinds
from .client import call
from .properties import UNKNOWN, plain
from .schema import Problem, input_problems

# azure-native's own mark on the inputs of a resource whose name it made up.
_AUTO_NAMED = "__createBeforeDelete"
# The only old outputs that azure-native gives when it previews an update.
_STABLE = ("name", "location")


@dataclass(frozen=True)
class Difference:
    changed: list[str]
    replacing: list[str]
    delete_first: bool


class Provider:
    def __init__(self, cloud: LocalCloud) -> None:
        self._cloud = cloud
        self.default_location: str | None = None

    def check(self, urn: str, olds: Json, news: Json, seed: bytes) -> tuple[Json, list[Problem]]:
        kind = _kind(urn)
        inputs = dict(news)
        if kind.name_input not in inputs:
            inputs[kind.name_input] = olds.get(kind.name_input) or _auto_name(kind, urn, seed)
            if kind.auto_name != "copy":
                inputs[_AUTO_NAMED] = True
        if kind.located and "location" not in inputs and (location := self._location(olds)):
            inputs["location"] = location
        problems = input_problems(kind, plain(inputs))
        name = plain(inputs[kind.name_input])
        if isinstance(name, str) and name != UNKNOWN and (problem := kind.name_problem(name)):
            problems.append((kind.name_input, problem))
        return inputs, problems

    def diff(self, urn: str, resource_id: str, olds: Json, news: Json) -> Difference:
        _require_ours(resource_id)
        old, new = _comparable(olds), _comparable(news)
        changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
        replacing = [key for key in changed if key in _kind(urn).replacing_inputs]
        return Difference(changed, replacing, bool(replacing) and _AUTO_NAMED not in news)

    def create(self, urn: str, inputs: Json, preview: bool) -> tuple[str, Json]:
        if preview:
            return "", _foreseen(_kind(urn), inputs)
        return self._put("create", urn, inputs)

    def update(self, urn: str, resource_id: str, outputs: Json, inputs: Json, preview: bool) -> Json:
        _require_ours(resource_id)
        if preview:
            # Endpoints and principal ids become unknown, though no update changes them.
            return _foreseen(_kind(urn), inputs) | {key: outputs[key] for key in _STABLE if key in outputs}
        return self._put("update", urn, inputs)[1]

    def read(self, resource_id: str) -> Json | None:
        _require_ours(resource_id)
        return call(self._cloud, "read", {"id": resource_id}).get("outputs")

    def delete(self, resource_id: str) -> None:
        _require_ours(resource_id)
        call(self._cloud, "delete", {"id": resource_id})

    def invoke(self, token: str, arguments: Json) -> Json:
        if token == "azure-native:authorization:getClientConfig":
            return {
                "clientId": kinds.AZURE_CLI,
                "objectId": kinds.USER,
                "subscriptionId": kinds.SUBSCRIPTION,
                "tenantId": kinds.TENANT,
            }
        if token == "azure-native:storage:listStorageAccountKeys":
            return call(self._cloud, "listStorageAccountKeys", _address(kinds.STORAGE_ACCOUNT, arguments))
        if ":get" in token and (kind := kinds.KINDS.get(token.replace(":get", ":"))):
            return call(self._cloud, "get", {"id": kind.resource_id(_address(kind, arguments))})
        raise not_implemented(f"the function {token}")

    def _location(self, olds: Json) -> str | None:
        return olds.get("location") or self.default_location

    def _put(self, operation: str, urn: str, inputs: Json) -> tuple[str, Json]:
        stack = urn.split("::")[0].removeprefix("urn:pulumi:")
        answer = call(
            self._cloud, operation, {"token": _kind(urn).token, "stack": stack, "inputs": plain(inputs)}
        )
        return answer["id"], answer["outputs"]


def _kind(urn: str) -> kinds.Kind:
    token = urn.split("::")[2].rpartition("$")[2]
    if token not in kinds.KINDS:
        raise not_implemented(f"the resource type {token}")
    return kinds.KINDS[token]


def _address(kind: kinds.Kind, arguments: Json) -> Json:
    for name in kind.address_inputs:
        if name not in arguments:
            raise missing_property(name)
    return plain(arguments)


def _require_ours(resource_id: str) -> None:
    """Refuse a real Azure resource. If it were reported as gone, Pulumi would forget it while it still bills."""
    if not resource_id.lower().startswith(kinds.ROOT + "/"):
        message = (
            f"The local cloud refuses state that it did not make: {resource_id} is in another subscription."
        )
        raise ApiError(403, "ForeignState", message)


def _auto_name(kind: kinds.Kind, urn: str, seed: bytes) -> str:
    name = urn.split("::", 3)[3]
    digest = hashlib.sha256(seed or secrets.token_bytes(16)).digest()
    if kind.auto_name == "guid":
        return str(uuid.UUID(bytes=digest[:16], version=4))
    return name + digest[:4].hex() if kind.auto_name == "suffix" else name


def _comparable(inputs: Json) -> Json:
    values = plain(inputs)
    if "location" in values:
        values["location"] = kinds.region(values["location"])
    return values


def _foreseen(kind: kinds.Kind, inputs: Json) -> Json:
    """The outputs that are known at preview. The name is left out, so that no program looks it up yet."""
    unforeseen = (*kind.address_inputs, _AUTO_NAMED, "identity", "properties")  # The last two change shape.
    return {key: value for key, value in inputs.items() if key not in unforeseen}
