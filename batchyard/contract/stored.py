"""The one reader and writer of the JSON that the client and the runner exchange.

The reader is lenient, because the other side may be an older or a newer release: a missing optional key takes its
default, and an unknown key is kept and written back.
"""

import re
from dataclasses import MISSING, Field, dataclass, field, fields
from datetime import datetime, timezone
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

# The version of a run's record. It goes up only for a change that older readers would misread.
FORMAT = 1
# A field whose JSON key differs from its name gives the key under this name in its metadata.
KEY = "key"

S = TypeVar("S", bound="Stored")


@dataclass(kw_only=True)
class Stored:
    """A dataclass that is stored as a JSON object. A field whose default is None is left out while it is None."""

    unknown: dict[str, Any] = field(default_factory=dict, repr=False)
    """The keys that only another release knows."""

    @classmethod
    def from_json(cls: type[S], data: Any) -> S:
        """Raises ValueError if the data has another shape, or lacks a required key."""
        rest, values = dict(_expect(dict, data)), {}
        for key, own in _keys(cls).items():
            if key in rest:
                values[own.name] = _read(own.type, rest.pop(key))
            elif own.default is MISSING and own.default_factory is MISSING:
                if NoneType not in get_args(own.type):
                    raise ValueError(f"{cls.__name__} lacks the key '{key}'")
                values[own.name] = None
        return cls(**values, unknown=rest)

    def to_json(self) -> dict[str, Any]:
        known = {
            key: _write(value)
            for key, own in _keys(type(self)).items()
            if (value := getattr(self, own.name)) is not None or own.default is not None
        }
        return known | self.unknown


def now() -> datetime:
    """The time, cut to the milliseconds that are stored."""
    moment = datetime.now(timezone.utc)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


def _keys(cls: type[Stored]) -> dict[str, "Field[Any]"]:
    return {own.metadata.get(KEY, own.name): own for own in fields(cls) if own.name != "unknown"}


def _read(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        if value is None and NoneType in arguments:
            return None
        # Our unions have at most one member besides str and None.
        others = [member for member in arguments if member not in (str, NoneType)]
        return (
            value if not others or (str in arguments and isinstance(value, str)) else _read(others[0], value)
        )
    if origin is list:
        return [_read(arguments[0], item) for item in _expect(list, value)]
    if origin is dict:
        return {key: _read(arguments[1], item) for key, item in _expect(dict, value).items()}
    if kind is datetime:
        # Python 3.10 reads neither a Z nor a fraction of any length.
        text = re.sub(r"(?<=\.)\d+", lambda digits: digits[0][:6].ljust(6, "0"), _expect(str, value))
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    if isinstance(kind, type) and issubclass(kind, Stored):
        return kind.from_json(value)
    return kind(value) if isinstance(kind, type) and issubclass(kind, Enum) else value


def _write(value: Any) -> Any:
    if isinstance(value, Stored):
        return value.to_json()
    if isinstance(value, list):
        return [_write(item) for item in value]
    if isinstance(value, dict):
        return {key: _write(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return value.value if isinstance(value, Enum) else value


def _expect(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"expected a {kind.__name__}, but found {value!r:.80}")
    return value
