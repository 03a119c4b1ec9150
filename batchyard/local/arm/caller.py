"""The local user, as azure-native's functions describe whoever is signed in."""

import base64
import json
import os

from ..wire import ApiError, Json
from . import kinds


def client_config() -> Json:
    """BATCHYARD_LOCAL_CLIENT_ID is the application that the user signed in through, such as Cloud Shell's."""
    return {
        "clientId": os.environ.get("BATCHYARD_LOCAL_CLIENT_ID") or kinds.AZURE_CLI,
        "objectId": kinds.USER,
        "subscriptionId": kinds.SUBSCRIPTION,
        "tenantId": kinds.TENANT,
    }


def client_token() -> Json:
    """A token with a person's claims. It is not signed, and no service accepts it."""
    claims = {"appid": client_config()["clientId"], "oid": kinds.USER, "tid": kinds.TENANT, "idtyp": "user"}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims))
    return {"token": ".".join(part.decode().rstrip("=") for part in parts) + ".unsigned"}


def check_principal_type(assignment: Json) -> None:
    stated = assignment.get("principalType", "User")
    if assignment["principalId"].lower() == kinds.USER and stated != "User":
        raise ApiError(400, "UnmatchedPrincipalType", f"The principal is a User, not a {stated}.")
