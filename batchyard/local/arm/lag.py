"""With BATCHYARD_LOCAL_LAG=true, some changes have not spread through Azure until the Pulumi command ends."""

import os

from ..wire import ApiError
from . import kinds


class Lag:
    def __init__(self) -> None:
        self._on = os.environ.get("BATCHYARD_LOCAL_LAG") == "true"
        self._new_identities: set[str] = set()
        self._unlinked_zones: set[str] = set()

    def created(self, kind: kinds.Kind, resource_id: str) -> None:
        if self._on and kind is kinds.IDENTITY:
            self._new_identities.add(resource_id.lower())

    def deleted(self, kind: kinds.Kind, resource_id: str) -> None:
        if self._on and kind is kinds.ZONE_LINK:
            self._unlinked_zones.add(resource_id.lower().rsplit("/", 2)[0])

    def check_lookup(self, resource_id: str) -> None:
        if resource_id.lower() in self._new_identities:
            raise ApiError(404, "ResourceNotFound", f"The resource {resource_id} was not found.")

    def check_delete(self, resource_id: str) -> None:
        # https://github.com/Azure/azure-cli/issues/15010
        if resource_id.lower() in self._unlinked_zones:
            raise ApiError(409, "CannotDeleteResource", f"{resource_id} still has nested resources.")
