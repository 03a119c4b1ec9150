"""Claim the run's folders in volumes that whoever submitted it could not reach, such as NFS.

Another stack can have a run of the same id. The file `<run>.owner` beside the folder says whose it is.
"""

import time
from contextlib import suppress
from pathlib import Path

from batchyard.contract import paths
from batchyard.contract.states import Cause

from .errors import Ended

# Another task of this run may have made the file a moment ago, and this node's view of the volume can lag.
_PATIENCE_SECONDS = 5


def claim_folder(folder: Path, volume_path: str, owner: str) -> None:
    file = folder.with_name(folder.name + paths.OWNER_SUFFIX)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), file.open("x") as claim:
            claim.write(owner)
    limit = time.monotonic() + _PATIENCE_SECONDS
    while not (found := _read(file)) and time.monotonic() < limit:
        time.sleep(0.2)
    if found != owner:
        raise Ended(f"{volume_path} belongs to another stack's run of the same id", cause=Cause.OUTPUT)


def _read(file: Path) -> str:
    with suppress(FileNotFoundError):
        return file.read_text()
    return ""
