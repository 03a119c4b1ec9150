"""JSON, written piece by piece, so that a long log or series is never in memory whole."""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

_BATCH = 1000


@dataclasses.dataclass(frozen=True)
class LongText:
    """One string, given in pieces."""

    pieces: Iterable[str]


def json_pieces(value: Any, margin: str = "\n") -> Iterator[str]:
    """What `json.dumps` writes with an indent of 2. A dict's values may also be iterators, or `LongText`."""
    if isinstance(value, LongText):
        yield '"'
        yield from (json.dumps(piece)[1:-1] for piece in value.pieces)
        yield '"'
    elif isinstance(value, Iterator):
        opening = "["
        while batch := list(islice(value, _BATCH)):
            yield opening + _dumps(batch, margin).removeprefix("[").removesuffix(f"{margin}]")
            opening = ","
        yield "[]" if opening == "[" else f"{margin}]"
    elif isinstance(value, dict) and value:
        for number, (key, item) in enumerate(value.items()):
            yield f"{',' if number else '{'}{margin}  {json.dumps(str(key))}: "
            yield from json_pieces(item, f"{margin}  ")
        yield f"{margin}}}"
    else:
        yield _dumps(value, margin)


def _dumps(value: Any, margin: str) -> str:
    return json.dumps(_plain(value), indent=2).replace("\n", margin)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value
