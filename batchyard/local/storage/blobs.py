"""Block blobs. A blob is a file named after it, and appears whole or not at all."""

import hashlib
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from starlette.responses import Response

from ..folders import make_under, remove_tree
from ..web import send_file
from ..wire import ApiError, http_time, not_implemented
from .call import Call, element, etag, listing, name_element, version_headers
from .links import is_file, link_target, send_link, stored_status

# Held while a request checks its ETag condition and acts on it, so that the two are atomic.
_changing = threading.Lock()


def _not_found() -> ApiError:
    return ApiError(404, "BlobNotFound", "The specified blob does not exist.")


def _nested() -> ApiError:
    return not_implemented("a blob whose name is also the folder of another")


def _locate(call: Call) -> Path:
    if not 0 < len(call.path) <= 1024:
        raise ApiError(400, "InvalidResourceName", "A blob's name has 1 to 1024 characters.")
    if {"", "."} & set(call.path.split("/")):
        raise not_implemented("blob names that are not also file paths")
    if "\0" in call.path or ".." in (names := call.path.split("/")):
        raise ApiError(400, "InvalidUri", "The path does not name a resource within its folder.")
    path = call.root
    for name in names:
        if path.is_symlink():  # A link is a blob, so there is nothing below it.
            raise _nested() if call.method == "PUT" else _not_found()
        path /= name
    return path


def _check_conditions(call: Call, status: os.stat_result | None) -> None:
    for name in ("if-modified-since", "if-unmodified-since"):
        if name in call.headers:
            raise not_implemented(f"the header {name}")
    matching = ("*", etag(status).strip('"')) if status else ()
    wanted, unwanted = call.headers.get("if-match"), call.headers.get("if-none-match")
    message = "The condition specified using HTTP conditional header(s) is not met."
    if wanted is not None and wanted.strip('"') not in matching:
        raise ApiError(412, "ConditionNotMet", message)
    if unwanted is not None and unwanted.strip('"') in matching:
        if unwanted == "*" and call.method == "PUT":
            raise ApiError(409, "BlobAlreadyExists", "The specified blob already exists.")
        raise ApiError(304 if call.method in ("GET", "HEAD") else 412, "ConditionNotMet", message)


def _staging(call: Call) -> Path:
    """The folder for unfinished uploads. It is outside the containers, so that no mount shows them."""
    return make_under(call.root.parent, ".staging")


def _blocks(call: Call) -> Path:
    return _staging(call) / hashlib.sha256(f"{call.root.name}/{call.path}".encode()).hexdigest()


def _block_name(block_id: str) -> str:
    return hashlib.sha256(block_id.encode()).hexdigest()


@contextmanager
def _draft(call: Call) -> Iterator[tuple[BinaryIO, Path]]:
    descriptor, name = tempfile.mkstemp(dir=_staging(call))
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o644)
            yield file, Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def _commit(call: Call, file: BinaryIO, draft: Path) -> Response:
    path = _locate(call)
    file.flush()
    with _changing:
        _check_conditions(call, path.lstat() if is_file(path) else None)
        try:
            make_under(call.root, call.path.rpartition("/")[0])
            draft.replace(path)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise _nested() from None
    remove_tree(_blocks(call))
    return Response(None, 201, version_headers(os.fstat(file.fileno())))


def _put_blob(call: Call) -> Response:
    if (blob_type := call.header("x-ms-blob-type")) != "BlockBlob":
        raise not_implemented(f"blobs of type {blob_type}")
    with _draft(call) as (file, draft):
        file.write(call.body)
        return _commit(call, file, draft)


def _put_block(call: Call) -> Response:
    _locate(call)
    if not call.query.get("blockid"):
        raise ApiError(400, "MissingRequiredQueryParameter", "The query parameter blockid is required.")
    folder = _blocks(call)
    folder.mkdir(exist_ok=True)
    (folder / _block_name(call.query["blockid"])).write_bytes(call.body)
    return Response(None, 201)


def _put_block_list(call: Call) -> Response:
    try:
        entries = list(ElementTree.fromstring(call.body))
    except ElementTree.ParseError:
        raise ApiError(400, "InvalidXmlDocument", "The block list is not valid XML.") from None
    if any(entry.tag == "Committed" for entry in entries):
        raise not_implemented("reusing committed blocks")
    blocks = [_blocks(call) / _block_name(entry.text or "") for entry in entries]
    if not all(block.is_file() for block in blocks):
        raise ApiError(400, "InvalidBlockList", "The specified block list is invalid.")
    with _draft(call) as (file, draft):
        for block in blocks:
            with block.open("rb") as source:
                shutil.copyfileobj(source, file)
        return _commit(call, file, draft)


def _get_blob(call: Call) -> Response:
    def describe(status: os.stat_result) -> dict[str, str]:
        _check_conditions(call, status)
        created = http_time(status.st_mtime)
        return {**version_headers(status), "x-ms-blob-type": "BlockBlob", "x-ms-creation-time": created}

    if (path := _locate(call)).is_symlink():
        headers = describe(path.lstat()) | {"x-ms-meta-is_symlink": "true"}
        return send_link(call, link_target(call.root, path), headers)
    return send_file(path, call.method, call.byte_range, describe, _not_found())


def _delete_blob(call: Call) -> Response:
    path = _locate(call)
    with _changing:
        if not is_file(path):
            raise _not_found()
        _check_conditions(call, path.lstat())
        path.unlink()
        with suppress(OSError):  # Folders exist only for the blobs in them.
            while (path := path.parent) != call.root:
                path.rmdir()
    return Response(None, 202)


def _walk(root: Path, within: str, prefix: str, marker: str) -> Iterator[tuple[str, os.stat_result]]:
    """The blobs from `marker` on, in the order of their names, visiting only folders that can hold one."""
    try:
        with os.scandir(root / within) as entries:
            names = sorted(
                within + e.name + ("/" if e.is_dir(follow_symlinks=False) else "") for e in entries
            )
    except OSError:
        return
    for name in names:
        if name.endswith("/"):
            if name[: len(prefix)] == prefix[: len(name)] and name >= marker[: len(name)]:
                yield from _walk(root, name, prefix, marker)
        elif name.startswith(prefix) and name >= marker:
            status = stored_status(root / name)
            if status and not stat.S_ISDIR(status.st_mode):
                yield name, status


def _entries(call: Call) -> Iterator[tuple[str, str]]:
    """Name and XML of each blob, or of the prefix that stands for it."""
    prefix, delimiter = call.query.get("prefix", ""), call.query.get("delimiter", "")
    previous = None
    for name, status in _walk(call.root, "", prefix, unquote(call.query.get("marker", ""))):
        cut = name.find(delimiter, len(prefix)) if delimiter else -1
        if cut < 0:
            yield name, _blob_entry(call, name, status)
        elif (group := name[: cut + len(delimiter)]) != previous:
            previous = group
            yield group, f"<BlobPrefix>{element('Name', group)}</BlobPrefix>"


def _blob_entry(call: Call, name: str, status: os.stat_result) -> str:
    size, metadata = status.st_size, ""
    if stat.S_ISLNK(status.st_mode):
        size = len(link_target(call.root, call.root / name))
        if "metadata" in call.query.get("include", "").split(","):
            metadata = f"<Metadata>{element('is_symlink', 'true')}</Metadata>"
    properties = {
        "Creation-Time": http_time(status.st_mtime),
        "Last-Modified": http_time(status.st_mtime),
        "Etag": etag(status).strip('"'),
        "Content-Length": size,
        "Content-Type": "application/octet-stream",
        "BlobType": "BlockBlob",
    }
    content = "".join(element(key, value) for key, value in properties.items())
    return f"<Blob>{name_element(name)}<Properties>{content}</Properties>{metadata}</Blob>"


def _list(call: Call) -> Response:
    size = call.page_size
    found = list(islice(_entries(call), size + 1))
    following = quote(found[size][0], errors="replace") if len(found) > size else ""
    return listing(
        call, {"ContainerName": call.root.name}, "Blobs", (xml for _, xml in found[:size]), following
    )


def _get_container(call: Call) -> Response:
    return Response(None, 200, version_headers(call.root.stat()))


# By method, `restype` and `comp`.
OPERATIONS: dict[tuple[str, str | None, str | None], Callable[[Call], Response]] = {
    ("PUT", None, None): _put_blob,
    ("PUT", None, "block"): _put_block,
    ("PUT", None, "blocklist"): _put_block_list,
    ("GET", None, None): _get_blob,
    ("HEAD", None, None): _get_blob,
    ("DELETE", None, None): _delete_blob,
    ("GET", "container", "list"): _list,
    ("GET", "container", None): _get_container,
    ("HEAD", "container", None): _get_container,
}
