"""Describe a run's inputs in blob volumes at submission, so that a node can tell whether its cache is out of date."""

import hashlib
from collections.abc import Iterable

from batchyard.cloud.clients import Clients
from batchyard.cloud.parallel import each
from batchyard.cloud.services.store import Entry
from batchyard.contract.plan import Blob, Fingerprint
from batchyard.spec.volume_path import split_volume_path

# These bound the cost of a submission. A node takes an input beyond them to have changed.
_MOST_INPUTS, _MOST_FILES = 16, 2000
_NEWEST = 10


def fingerprints(clients: Clients, volume_paths: Iterable[str]) -> dict[str, Fingerprint]:
    """By volume/path. Paths in other kinds of volume are left out."""
    blobs = {name for name, link in clients.connection.volumes.items() if link.type == "blob"}
    places = sorted({place for place in map(split_volume_path, volume_paths) if place[0] in blobs})
    if not (places := places[:_MOST_INPUTS]):
        return {}
    from batchyard.cloud.services.blob_container import BlobContainer

    def describe(place: tuple[str, str]) -> tuple[str, Fingerprint]:
        store = clients.volume(place[0])
        assert isinstance(store, BlobContainer)
        return "/".join(place).rstrip("/"), fingerprint(*store.first_files(place[1], _MOST_FILES))

    return dict(each(describe, places))


def fingerprint(files: list[Entry], is_whole: bool) -> Fingerprint:
    listing = repr(sorted((file.path, file.version) for file in files)).encode()
    newest = sorted(files, key=lambda file: -file.modified)[:_NEWEST]
    return Fingerprint(
        hashlib.sha256(listing).hexdigest()[:16] if is_whole else None,
        [Blob(file.path, file.size, file.modified) for file in newest],
    )
