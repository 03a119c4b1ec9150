"""Check a resource's inputs against `azure-native`'s types, as the real provider does.

The SDK passes nested dictionaries on unchecked, and leaves it to the provider to notice a wrong key.
`scripts/provider_types.py` copies the types into a table, because importing the SDK's modules would add
seconds to every Pulumi command.
"""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ..wire import Json
from .kinds import Kind
from .properties import UNKNOWN

Problem = tuple[str, str]

TYPES_FILE = Path(__file__).with_name("input_types.json")

_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "a string"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
}


def input_problems(kind: Kind, inputs: Json) -> list[Problem]:
    """Each wrong property's path, and a sentence that says what is wrong with it."""
    return list(_object_problems(inputs, kind.token, ""))


@cache
def _types() -> Json:
    return json.loads(TYPES_FILE.read_bytes())


def _problems(value: Any, expected: str | Json, path: str) -> Iterator[Problem]:
    if value == UNKNOWN or expected == "any":
        return
    match expected, value:
        case {"list": item_type}, list():
            for index, item in enumerate(value):
                yield from _problems(item, item_type, f"{path}[{index}]")
        case {"list": _}, _:
            yield path, f"'{path}' must be a list"
        case {"map": item_type}, dict():
            for key, item in value.items():
                yield from _problems(item, item_type, f"{path}.{key}")
        case {"map": _}, _:
            yield path, f"'{path}' must be a map"
        case {"object": name}, dict():
            yield from _object_problems(value, name, f"{path}.")
        case {"object": _}, _:
            yield path, f"'{path}' must be an object"
        case {"enum": choices}, _ if value not in choices:
            yield path, f"'{path}' must be one of {', '.join(choices)}"
        case str(scalar), _ if type(value) not in _SCALARS[scalar][0]:
            yield path, f"'{path}' must be {_SCALARS[scalar][1]}"


def _object_problems(value: Json, type_name: str, prefix: str) -> Iterator[Problem]:
    expected = _types()[type_name]
    for name in expected["required"]:
        if name not in value:
            yield prefix + name, f"missing required property '{prefix}{name}'"
    for name, item in value.items():
        if name in expected["properties"]:
            yield from _problems(item, expected["properties"][name], prefix + name)
        else:
            yield prefix + name, f"unknown property '{prefix}{name}'"
