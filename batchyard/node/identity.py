"""Call Azure as the pool's managed identity."""

import json
import ssl
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPSHandler, OpenerDirector, ProxyHandler, Request, build_opener

from .errors import Ended
from .machine import node_setting

_TOKEN_URL = "http://169.254.169.254/metadata/identity/oauth2/token"
_BUSY = (408, 429, 500, 502, 503, 504)
# Seconds to keep retrying. A new role assignment can take ten minutes to work.
_ROLE_PATIENCE = "600"


def token_for(resource: str, client_id: str) -> str:
    query = urlencode({"api-version": "2018-02-01", "resource": resource, "client_id": client_id})
    request = Request(f"{node_setting('TOKEN_URL', _TOKEN_URL)}?{query}", headers={"Metadata": "true"})
    return ask(request, "cannot get a token for the pool's identity", (400, 404, 410))["access_token"]


def address_of(url: str) -> str:
    """The address to call for an Azure URL: the URL itself, unless the local cloud has set a gateway."""
    gateway = node_setting("GATEWAY", "")
    return f"{gateway}/{url.removeprefix('https://')}" if gateway else url


def ask(request: Request, failure: str, passing: tuple[int, ...]) -> dict[str, Any]:
    """Send the request and return the JSON reply. Network errors and the HTTP statuses in `passing` are retried."""
    limit, pause = time.monotonic() + float(node_setting("ROLE_PATIENCE", _ROLE_PATIENCE)), 0.5
    while True:
        try:
            with _opener().open(request, timeout=30) as reply:
                return json.load(reply)
        except HTTPError as error:
            why = f"{error.code} {_explanation(error)}"
            if error.code not in (*passing, *_BUSY):
                raise Ended(f"{failure}: {why}") from None
        except (OSError, HTTPException, ValueError) as error:
            why = str(error)
        if time.monotonic() + pause > limit:
            raise Ended(f"{failure}: {why}")
        time.sleep(pause)
        pause = min(2 * pause, 30)


def _opener() -> OpenerDirector:
    context = ssl.create_default_context(cafile=node_setting("CA_FILE", "") or None)
    return build_opener(ProxyHandler({}), HTTPSHandler(context=context))


def _explanation(error: HTTPError) -> str:
    """The message in an error reply. The token service, Key Vault and the registry each format it differently."""
    try:
        body = json.load(error)
        detail = body.get("error_description") or (body.get("errors") or [body["error"]])[0]["message"]
    except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError):
        detail = error.reason
    return str(detail).strip().partition("\n")[0].strip()[:300]
