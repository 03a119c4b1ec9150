"""A node's login users. They are recorded, and never made on this machine."""

import re

from starlette.responses import Response

from ..wire import ApiError, invalid_value, missing_property
from . import schema
from .call import ENTITIES, Call
from .views import inbound_endpoints


def add_user(call: Call) -> Response:
    node, user = call.node, call.body(schema.NODE_USER)
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,19}", user["name"]):
        raise invalid_value("name", "it is not a Linux user's name of up to 20 characters")
    if not user.keys() & {"password", "sshPublicKey"}:
        raise missing_property("sshPublicKey")
    if node.state not in ("idle", "running", "starttaskfailed"):
        raise ApiError(409, "NodeNotReady", "The node is not ready for a user to be added.")
    users = node.doc.setdefault("_users", {})
    if user["name"] in users:
        raise ApiError(409, "NodeUserExists", "The specified node user already exists.")
    users[user["name"]] = {key: value for key, value in user.items() if key != "password"}
    node.save()
    url = f"{call.url}/{user['name']}"
    return Response(None, 201, {"Location": url, "DataServiceId": url})


def delete_user(call: Call) -> Response:
    if call.node.doc.get("_users", {}).pop(call.names["user"], None) is None:
        raise ApiError(404, "NodeUserNotFound", "The specified node user does not exist.")
    call.node.save()
    return Response(None, 200)


def login_settings(call: Call) -> Response:
    ssh = next((found for found in inbound_endpoints(call.node) if found["backendPort"] == 22), None)
    if ssh is None:
        raise ApiError(409, "OperationInvalidForCurrentState", "The pool has no inbound endpoint for SSH.")
    settings = {"remoteLoginIPAddress": ssh["publicIPAddress"], "remoteLoginPort": ssh["frontendPort"]}
    return call.answer(f"{ENTITIES}.RemoteLoginSettings", settings)
