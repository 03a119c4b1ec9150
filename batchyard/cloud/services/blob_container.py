"""A blob container."""

from contextlib import suppress
from typing import IO, Any, cast

from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.core.paging import PageIterator
from azure.storage.blob import ContainerClient

from batchyard.cloud.services.azure_errors import code_of, status_of
from batchyard.cloud.services.route import Route
from batchyard.cloud.services.store import CHUNK, RETRIES, Entry, Store


class BlobContainer(Store):
    def __init__(self, route: Route, name: str, **options: Any) -> None:
        self._client = ContainerClient(
            route.blob_url,
            name,
            credential=route.credential,
            transport=route.transport(),
            max_single_put_size=CHUNK,
            **(RETRIES | options),
        )

    def stat(self, path: str) -> Entry | None:
        try:
            blob = self._client.get_blob_client(path).get_blob_properties()
        except HttpResponseError as error:
            return _missing(error)
        return None if _marks_folder(blob) else _entry(blob)

    def has_folder(self, path: str) -> bool:
        blobs = self._client.list_blob_names(name_starts_with=_prefix(path), results_per_page=1)
        return next(iter(blobs), None) is not None

    def walk(self, path: str) -> list[Entry]:
        blobs = self._client.list_blobs(name_starts_with=_prefix(path), include=["metadata"])
        return [_entry(blob) for blob in blobs if not _marks_folder(blob)]

    def first_files(self, path: str, most: int) -> tuple[list[Entry], bool]:
        """The file at `path`, or one page of the files below it; and whether those are all."""
        pages = self._client.list_blobs(_prefix(path), include=["metadata"], results_per_page=most).by_page()
        files = [_entry(blob) for blob in next(pages) if not _marks_folder(blob)]
        if not files and path and (file := self.stat(path)):
            return [file], True
        return files, not cast("PageIterator[Any]", pages).continuation_token

    def read(self, path: str, offset: int = 0, length: int = CHUNK) -> bytes | None:
        try:
            return self._client.download_blob(path, offset, length).readall()
        except HttpResponseError as error:
            return b"" if status_of(error) == 416 else _missing(error)

    def write(self, path: str, content: bytes | IO[bytes], size: int | None = None) -> None:
        self._client.upload_blob(path, content, length=size, overwrite=True, max_concurrency=4)

    def create(self, path: str, content: bytes) -> None:
        with suppress(ResourceExistsError):
            self._client.upload_blob(path, content, overwrite=False)

    def delete(self, path: str) -> None:
        with suppress(ResourceNotFoundError):
            self._client.delete_blob(path)


def _prefix(path: str) -> str | None:
    return f"{path}/" if path else None


def _entry(blob: Any) -> Entry:
    kind = "link" if _is(blob, "is_symlink") else "file"
    return Entry(blob.name, blob.size, str(blob.etag).strip('"'), kind, blob.last_modified.timestamp())


def _marks_folder(blob: Any) -> bool:
    """Whether this is the empty blob that BlobFuse writes to mark a folder."""
    return blob.name.endswith("/") or _is(blob, "hdi_isfolder")


def _is(blob: Any, mark: str) -> bool:
    """Azure keeps the letter case of metadata names but ignores it, so this ignores it too."""
    return any((key.lower(), value) == (mark, "true") for key, value in (blob.metadata or {}).items())


def _missing(error: HttpResponseError) -> None:
    if code_of(error) != "BlobNotFound":
        raise error
