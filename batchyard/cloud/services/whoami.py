"""Who is signed in, by the claims in their token. No signature is checked, so nothing here grants access."""

import base64
import getpass
import json
from typing import Any

from azure.core.credentials import TokenCredential

_SCOPE = "https://batch.core.windows.net//.default"
# A person's token has one of the first three claims, and an application's one of the last two.
_CLAIMS = ("upn", "preferred_username", "unique_name", "appid", "azp")


def caller_name(credential: TokenCredential) -> str:
    """The name to record as a run's submitter. A local token names nobody, so there it is this machine's user."""
    return name_in_token(credential.get_token(_SCOPE).token) or _login_name()


def claims_in(token: str) -> dict[str, Any]:
    """Empty if the token cannot be read."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return {}
    return claims if isinstance(claims, dict) else {}


def name_in_token(token: str) -> str | None:
    return next(filter(None, map(claims_in(token).get, _CLAIMS)), None)


def is_person(token: str) -> bool:
    """Whether the token is a user's. The claim `idtyp` is optional, but only a user's token has scopes."""
    claims = claims_in(token)
    return claims["idtyp"] == "user" if "idtyp" in claims else "scp" in claims


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container can run under a user id that has no name.
        return "unknown"
