"""The API version that each Pulumi type uses, and the versions that Azure has retired."""

import os
from datetime import UTC, date, datetime

from ..wire import ApiError, invalid_value, not_implemented
from . import kinds

# The types that name a version. Any other type uses the default version of its kind.
VERSIONED = {
    "azure-native:keyvault/v20260201:Vault": (kinds.VAULT, "2026-02-01"),
    "azure-native:keyvault/v20260201:Secret": (kinds.SECRET, "2026-02-01"),
}
# https://learn.microsoft.com/azure/key-vault/general/migrate-api-version
_KEY_VAULT_OLDEST, _KEY_VAULT_CUT_OFF = "2026-02-01", date(2027, 2, 27)


def resolve(token: str) -> tuple[kinds.Kind, str]:
    """The kind and the API version of a Pulumi type."""
    if token in VERSIONED:
        return VERSIONED[token]
    if token not in kinds.KINDS:
        raise not_implemented(f"the resource type {token}")
    return kinds.KINDS[token], kinds.KINDS[token].api_version


def require_served(token: str) -> None:
    """Refuse a call to Resource Manager at a retired version. Microsoft has not published the error."""
    kind, version = resolve(token)
    if kind in (kinds.VAULT, kinds.SECRET) and version < _KEY_VAULT_OLDEST and _today() >= _KEY_VAULT_CUT_OFF:
        message = f"The API version {version} of {kind.arm_type} was retired on {_KEY_VAULT_CUT_OFF}."
        raise ApiError(400, "InvalidApiVersionParameter", message)


def _today() -> date:
    given = os.environ.get("BATCHYARD_LOCAL_DATE")
    try:
        return date.fromisoformat(given) if given else datetime.now(UTC).date()
    except ValueError:
        raise invalid_value("BATCHYARD_LOCAL_DATE", f"{given!r} is not a date such as 2027-02-27") from None
