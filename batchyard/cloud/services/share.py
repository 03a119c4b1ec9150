"""An Azure Files share."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.storage.fileshare import ShareClient

from batchyard.cloud.parallel import each
from batchyard.cloud.services.azure_errors import code_of, status_of
from batchyard.cloud.services.route import Route
from batchyard.cloud.services.share_reader import Listed, ShareReader
from batchyard.cloud.services.store import CHUNK, RETRIES, Entry, Store
from batchyard.errors import BatchyardError, InputError

_DRAFT = ".batchyard-upload-"
_FORBIDDEN = set('\\:*?"<>|') | set(map(chr, range(32)))


class Share(Store):
    def __init__(self, route: Route, name: str, **options: Any) -> None:
        self._client = ShareClient(
            route.file_url,
            name,
            credential=route.credential,
            token_intent="backup",
            allow_trailing_dot=True,
            allow_source_trailing_dot=True,
            transport=route.transport(),
            **(RETRIES | options),
        )
        self._reader = ShareReader(self._client)

    def stat(self, path: str) -> Entry | None:
        try:
            found = self._client.get_file_client(path).get_file_properties()
        except HttpResponseError as error:
            return _missing(error)
        return Entry(path, found.size, _version(found))

    def has_folder(self, path: str) -> bool:
        try:
            self._client.get_directory_client(path).get_directory_properties()
        except HttpResponseError as error:
            return bool(_missing(error))
        return True

    def names(self, path: str, prefix: str | None = None, page: int | None = None) -> Iterator[str]:
        """What the folder holds, in lexical order, fetched `page` at a time."""
        return (item.name for item in self._listing(path, prefix=prefix, maxresults=page))

    def walk(self, path: str) -> list[Entry]:
        return self._tree(path)[0]

    def read(self, path: str, offset: int = 0, length: int = CHUNK) -> bytes | None:
        try:
            return self._reader.read(path, offset, length)
        except HttpResponseError as error:
            return b"" if status_of(error) == 416 else _missing(error)

    def write(self, path: str, content: bytes | IO[bytes], size: int | None = None) -> None:
        self._put(path, content, size, overwrite=True)

    def create(self, path: str, content: bytes) -> None:
        self._put(path, content, None, overwrite=False)

    def name_problem(self, path: str) -> str | None:
        return _name_problem(path)

    def touch(self, path: str) -> None:
        """An empty file, whose name is its message."""
        self._in_folder(path.rpartition("/")[0], lambda: self._client.get_file_client(path).create_file(0))

    def make_folder(self, path: str) -> None:
        with suppress(ResourceExistsError):
            self._in_folder(path.rpartition("/")[0], self._client.get_directory_client(path).create_directory)

    def delete(self, path: str) -> None:
        with suppress(ResourceNotFoundError):
            self._client.get_file_client(path).delete_file()

    def delete_folder(self, path: str, last: str = "") -> None:
        files, folders = self._tree(path, drafts=True)
        for entry in files:
            if problem := _name_problem(entry.path):
                raise BatchyardError(
                    f"{entry.path!r} cannot be deleted: {problem}. Remove it below .batchyard/cloud/storage "
                    "in the project, then run the command again."
                )
        each(self.delete, [entry.path for entry in files if entry.path != f"{path}/{last}"])
        if last:
            self.delete(f"{path}/{last}")
        for level in reversed(folders):
            each(self._delete_empty_folder, level)

    def check_access(self) -> None:
        self._client.get_directory_client("").get_directory_properties()

    def _put(self, path: str, content: bytes | IO[bytes], size: int | None, *, overwrite: bool) -> None:
        check_share_path(path)
        folder = path.rpartition("/")[0]
        # A file is visible, zero-filled, from the moment its upload begins.
        draft = self._client.get_file_client(f"{folder}/{_DRAFT}{uuid.uuid4().hex}".lstrip("/"))
        self._in_folder(folder, lambda: draft.upload_file(content, length=size, max_concurrency=4))
        try:
            draft.rename_file(path, overwrite=overwrite)
        except ResourceNotFoundError:
            if self.stat(path) is None:  # else a retry met the result of its own first try
                raise
        except ResourceExistsError as error:
            if overwrite or code_of(error) != "ResourceAlreadyExists":
                raise
            with suppress(ResourceNotFoundError):
                draft.delete_file()

    def _delete_empty_folder(self, path: str) -> None:
        with suppress(ResourceNotFoundError):
            self._client.get_directory_client(path).delete_directory()

    def _in_folder(self, folder: str, create: Callable[[], object]) -> None:
        """Parents are not made implicitly, but most exist: try first, and make them only when told to."""
        try:
            create()
        except ResourceNotFoundError as error:
            if code_of(error) != "ParentNotFound":
                raise
            self.make_folder(folder)
            create()

    def _tree(self, path: str, drafts: bool = False) -> tuple[list[Entry], list[list[str]]]:
        files: list[Entry] = []
        levels = [[path]]
        while folders := levels[-1]:
            listings = each(lambda folder: list(self._listing(folder, include="Timestamps,ETag")), folders)
            levels.append([])
            for folder, items in zip(folders, listings, strict=True):
                for item in items:
                    child = f"{folder}/{item.name}".lstrip("/")
                    if item.is_directory and _name_problem(item.name):
                        files.append(Entry(child, 0, _version(item), "unreadable"))
                    elif item.is_directory:
                        levels[-1].append(child)
                    elif drafts or not item.name.startswith(_DRAFT):
                        files.append(Entry(child, item.size, _version(item)))
        return sorted(files, key=lambda entry: entry.path), levels

    def _listing(self, path: str, **options: str | int | None) -> Iterator[Listed]:
        try:
            yield from self._reader.listing(path, **options)
        except HttpResponseError as error:
            _missing(error)


def check_share_path(path: str) -> None:
    if problem := _name_problem(path):
        raise InputError(f"{path!r}: {problem}. Rename it.")


def _name_problem(path: str) -> str | None:
    bad = sorted(c if c.isprintable() else ascii(c)[1:-1] for c in _FORBIDDEN.intersection(path))
    return f"a file share allows no {' '.join(bad)} in names" if bad else None


def _version(item: Any) -> str:
    return str(item.etag).strip('"')


def _missing(error: HttpResponseError) -> None:
    """Swallow 'no such file'. A missing share or account is a different matter."""
    if code_of(error) not in ("ResourceNotFound", "ParentNotFound", "ResourceTypeMismatch", "DeletePending"):
        raise error
