"""Write the table of input types that the local stand-in for `azure-native` checks resources against.

It comes from the installed `pulumi-azure-native`. A test checks that it is current.
"""

import asyncio
import importlib
import inspect
import json
import typing
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import pulumi
from pulumi.runtime.rpc import serialize_property

from batchyard.local.arm.kinds import KINDS
from batchyard.local.arm.schema import TYPES_FILE

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number"}
# `pulumi.Input` refers to these by name.
_NAMES = {"Output": pulumi.Output, "T": typing.TypeVar("T")}


async def table_text() -> str:
    """A JSON object with one type on each line."""
    table: dict[str, Any] = {}
    for token in KINDS:
        _, module, name = token.split(":")
        types = importlib.import_module(f"pulumi_azure_native.{module}")
        # Where a nested type has the resource's name, the resource's own arguments are called `InitArgs`.
        arguments = getattr(types, f"{name}InitArgs", None) or getattr(types, f"{name}Args")
        await _add(token, arguments, table)
    lines = (f"{json.dumps(name)}: {json.dumps(table[name])}" for name in sorted(table))
    return "{\n" + ",\n".join(lines) + "\n}\n"


async def _add(name: str, arguments: type, table: dict[str, Any]) -> None:
    if name in table:
        return
    entry = table[name] = {"required": [], "properties": {}}
    parameters = inspect.signature(arguments).parameters
    hints = typing.get_type_hints(arguments.__init__, localns=_NAMES)
    # Each argument is given its own Python name as its value, so serializing pairs that with Azure's name.
    sent = await serialize_property(arguments(**{key: key for key in parameters}), [], None)
    for azure_name, python_name in sorted(sent.items()):
        entry["properties"][azure_name] = await _describe(hints[python_name], table)
        if parameters[python_name].default is inspect.Parameter.empty:
            entry["required"].append(azure_name)


async def _describe(hint: Any, table: dict[str, Any]) -> Any:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        # The first member is the type itself. The others are its awaitable forms, or suggested values of a string.
        return await _describe(str if str in members else members[0], table)
    if origin is Sequence:
        return {"list": await _describe(members[0], table)}
    if origin is Mapping:
        return {"map": await _describe(members[1], table)}
    if hint is Any:
        return "any"
    if hint in _SCALARS:
        return _SCALARS[hint]
    if issubclass(hint, Enum):
        return {"enum": [member.value for member in hint]}
    name = f"{hint.__module__.split('.')[1]}.{hint.__name__}"
    await _add(name, hint, table)
    return {"object": name}


if __name__ == "__main__":
    TYPES_FILE.write_text(asyncio.run(table_text()))
