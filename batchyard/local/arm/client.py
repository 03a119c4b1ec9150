"""How the stand-in provider calls the local cloud's resource manager."""

from ..control import LocalCloud
from ..wire import ApiError, Json


def call(cloud: LocalCloud, operation: str, body: Json) -> Json:
    """Perform one management operation, starting the cloud if need be. Raises `ApiError`."""
    status, answer = cloud.start().post(f"/arm/{operation}", body, timeout=600)
    if status != 200:
        raise ApiError(status, answer["error"]["code"], answer["error"]["message"])
    return answer
