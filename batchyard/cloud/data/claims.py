"""Which run owns a folder in a volume.

Run ids are unique within a runs share only, and a volume can be used by several stacks or outlive one. So a run's
folder `<path>/<job>/<run>` has a file `<run>.owner` beside it, which holds the id of its runs share.
"""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

from azure.core.exceptions import AzureError

from batchyard.cloud.clients import Clients
from batchyard.cloud.services.azure_errors import status_of
from batchyard.cloud.services.store import Store
from batchyard.contract import paths
from batchyard.spec.volume_path import split_volume_path

_SHARE_ID = ".batchyard/id"


@dataclass
class Claims:
    clients: Clients
    out_of_reach: set[str] = field(default_factory=set)
    """The volumes that only nodes can reach: NFS, or those on which the caller has no role."""
    _owner: str = ""

    @property
    def owner(self) -> str:
        """The runs share's id, which is made when it is first needed."""
        share = self.clients.records.share
        if not (self._owner or self._stored_owner()):
            share.create(_SHARE_ID, uuid.uuid4().hex.encode())
        return self._stored_owner()

    def are_free(self, folders: Iterable[str]) -> bool:
        """Whether no other stack's run has any of these folders. Nothing is written."""
        return all(self._try(folder, claim=False) for folder in folders)

    def take(self, folders: Iterable[str]) -> bool:
        """Claim the folders, or return False if another stack's run has one. It is safe to repeat."""
        return self.are_free(folders := list(folders)) and all(self._try(f, claim=True) for f in folders)

    def left_to_nodes(self, folders: Iterable[str]) -> dict[str, str]:
        """The owner of each folder that the runner must claim, since we could not."""
        return {f: self.owner for f in folders if split_volume_path(f)[0] in self.out_of_reach}

    def holder(self, folder: str) -> str | None:
        """Whose run has the folder: "ours", "theirs" (another stack's), or None if the folder has not been claimed."""
        store, path = self._locate(folder)
        if (found := store.read(_owner_file(path))) is None:
            return None
        return "ours" if found.decode() == self._stored_owner() else "theirs"

    def release(self, folder: str) -> None:
        store, path = self._locate(folder)
        store.delete(_owner_file(path))

    def _try(self, folder: str, *, claim: bool) -> bool:
        volume = split_volume_path(folder)[0]
        if self.clients.connection.volumes[volume].type == "nfs":
            self.out_of_reach.add(volume)
        if volume in self.out_of_reach:
            return True
        store, path = self._locate(folder)
        try:
            if claim:
                store.create(_owner_file(path), self.owner.encode())
                return self.holder(folder) == "ours"
            # Another stack writes its owner file before it makes the folder, so we read in the other order.
            exists, holder = store.exists(path), self.holder(folder)
        except AzureError as error:
            if status_of(error) != 403:
                raise
            self.out_of_reach.add(volume)
            return True
        return holder == "ours" or (holder is None and not exists)

    def _stored_owner(self) -> str:
        self._owner = self._owner or (self.clients.records.share.read(_SHARE_ID) or b"").decode()
        return self._owner

    def _locate(self, folder: str) -> tuple[Store, str]:
        volume, path = split_volume_path(folder)
        return self.clients.volume(volume), path


def _owner_file(path: str) -> str:
    return path + paths.OWNER_SUFFIX
