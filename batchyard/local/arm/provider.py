"""What the stand-in `azure-native` provider does, on plain dictionaries. `plugin` connects it to Pulumi."""

import hashlib
import secrets
import uuid
from dataclasses import dataclass

from ..control import LocalCloud
from ..wire import ApiError, Json, missing_property, not_implemented
from . import caller, kinds
from .api_versions import VERSIONED, require_served, resolve
from .client import call
from .lag import Lag
from .properties import UNKNOWN, plain
from .schema import Problem, input_problems

# azure-native's own mark on the inputs of a resource whose name it made up.
_AUTO_NAMED = "__createBeforeDelete"
# The only old outputs that azure-native gives when it previews an update.
_STABLE = ("name", "location")
# An input that azure-native adds, so that moving a resource to another version is an update.
_API_VERSION = "azureApiVersion"


@dataclass(frozen=True)
class Difference:
    changed: list[str]
    replacing: list[str]
    delete_first: bool


class Provider:
    def __init__(self, cloud: LocalCloud) -> None:
        self._cloud = cloud
        self._lag = Lag()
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
        if _token(urn) in VERSIONED:
            inputs[_API_VERSION] = resolve(_token(urn))[1]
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
        resource_id, outputs = self._put("create", urn, inputs)
        self._lag.created(_kind(urn), resource_id)
        return resource_id, outputs

    def update(self, urn: str, resource_id: str, outputs: Json, inputs: Json, preview: bool) -> Json:
        _require_ours(resource_id)
        if preview:
            # Endpoints and principal ids become unknown, though no update changes them.
            return _foreseen(_kind(urn), inputs) | {key: outputs[key] for key in _STABLE if key in outputs}
        return self._put("update", urn, inputs)[1]

    def read(self, urn: str, resource_id: str, inputs: Json) -> tuple[Json, Json] | None:
        """The outputs, and the inputs as a refresh records them. None if the resource is gone."""
        _require_ours(resource_id)
        require_served(_token(urn))
        outputs = call(self._cloud, "read", {"id": resource_id}).get("outputs")
        if outputs is None:
            return None
        # azure-native copies a changed output into the inputs, if an input has its name.
        written = {key: outputs[key] for key in _kind(urn).written_by_azure if key in outputs}
        return outputs | {_API_VERSION: resolve(_token(urn))[1]}, inputs | written

    def delete(self, urn: str, resource_id: str) -> None:
        _require_ours(resource_id)
        if (
            _kind(urn) is not kinds.SECRET
        ):  # The vault deletes a secret, and none of its own versions is retired.
            require_served(_token(urn))
        self._lag.check_delete(resource_id)
        call(self._cloud, "delete", {"id": resource_id})
        self._lag.deleted(_kind(urn), resource_id)

    def invoke(self, token: str, arguments: Json) -> Json:
        if token == "azure-native:authorization:getClientConfig":
            return caller.client_config()
        if token == "azure-native:authorization:getClientToken":
            return caller.client_token()
        if token == "azure-native:storage:listStorageAccountKeys":
            return call(self._cloud, "listStorageAccountKeys", _address(kinds.STORAGE_ACCOUNT, arguments))
        if ":get" in token and (kind := kinds.KINDS.get(token.replace(":get", ":"))):
            require_served(kind.token)
            self._lag.check_lookup(resource_id := kind.resource_id(_address(kind, arguments)))
            return call(self._cloud, "get", {"id": resource_id})
        raise not_implemented(f"the function {token}")

    def _location(self, olds: Json) -> str | None:
        return olds.get("location") or self.default_location

    def _put(self, operation: str, urn: str, inputs: Json) -> tuple[str, Json]:
        require_served(_token(urn))
        kind, version = resolve(_token(urn))
        stack = urn.split("::")[0].removeprefix("urn:pulumi:")
        sent = {key: value for key, value in plain(inputs).items() if key != _API_VERSION}
        answer = call(self._cloud, operation, {"token": kind.token, "stack": stack, "inputs": sent})
        return answer["id"], answer["outputs"] | {_API_VERSION: version}


def _token(urn: str) -> str:
    return urn.split("::")[2].rpartition("$")[2]


def _kind(urn: str) -> kinds.Kind:
    return resolve(_token(urn))[0]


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
