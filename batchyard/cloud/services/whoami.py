"""The name under which a run's submitter is recorded. It is a label for teammates, and grants nothing."""

import base64
import getpass
import json
from contextlib import suppress

from azure.core.credentials import TokenCredential

_SCOPE = "https://batch.core.windows.net//.default"
# A person's token has one of the first three claims, and an application's one of the last two.
_CLAIMS = ("upn", "preferred_username", "unique_name", "appid", "azp")


def caller_name(credential: TokenCredential) -> str:
    """Who is signed in to Azure; on a local stack, whose token names nobody, the user of this machine."""
    return name_in_token(credential.get_token(_SCOPE).token) or _login_name()


def name_in_token(token: str) -> str | None:
    with suppress(IndexError, ValueError, AttributeError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return next(filter(None, map(claims.get, _CLAIMS)), None)
    return None


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container can run under a user id that has no name.
        return "unknown"
