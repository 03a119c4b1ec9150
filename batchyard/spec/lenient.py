"""Read settings that Batchyard stored, perhaps in a later release that knows more keys and values."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)


def read_leniently(model: type[M], stored: Mapping[str, Any]) -> M:
    """The model of `stored`, without the keys that this release cannot read. `stored` itself is not changed."""
    data = dict(stored)
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            data = deepcopy(data)
            if not _drop(data, error.errors()[0]["loc"]):
                raise


def _drop(data: Any, path: tuple[str | int, ...]) -> bool:
    """Remove the innermost key of `path` that exists. If a required key is missing, that removes its parent."""
    if not (path and isinstance(data, dict) and path[0] in data):
        return False
    if not _drop(data[path[0]], path[1:]):
        del data[path[0]]
    return True
