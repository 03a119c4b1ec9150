"""Property values as the Pulumi engine sends them: with unknowns, and every number a float."""

from typing import Any

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


def plain(value: Any) -> Any:
    """Inputs as Azure would get them: 3.0 becomes 3, and nulls and Pulumi's own keys are left out."""
    if isinstance(value, dict):
        opened = ((key, plain(item)) for key, item in value.items() if not key.startswith("__"))
        return {key: item for key, item in opened if item is not None}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
