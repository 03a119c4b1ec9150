"""Azure Files. Names ignore case, parents are never implied, and an upload is visible before it ends."""

import errno
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from starlette.responses import Response

from ..web import parse_range, send_file
from ..wire import ApiError, http_time, iso_time, not_implemented
from .call import Call, element, etag, listing, name_element, version_headers
from .handles import is_open, listed_status, note_read
from .links import SHARE_LINK_SIZE, is_directory, is_file, link_target, send_link, share_link, stored_status

_ILLEGAL = re.compile(r'[":|<>*?\x00-\x1f]')
_MAX_SIZE = 4 << 40


def _not_found() -> ApiError:
    return ApiError(404, "ResourceNotFound", "The specified resource does not exist.")


def _wrong_type() -> ApiError:
    return ApiError(409, "ResourceTypeMismatch", "The resource exists, but is of another type.")


def _exists() -> ApiError:
    return ApiError(409, "ResourceAlreadyExists", "The specified resource already exists.")


def _is_read_only(status: os.stat_result) -> bool:
    """Linux's SMB client sets the ReadOnly attribute when chmod leaves no write permission."""
    return not status.st_mode & 0o222


def _refuse_read_only(path: Path) -> None:
    if (status := stored_status(path)) and _is_read_only(status):
        raise ApiError(409, "ReadOnlyAttribute", "The specified resource is read-only.")


def _refuse_open(path: Path) -> None:
    if is_open(path):
        raise ApiError(409, "SharingViolation", "The specified resource may be in use by an SMB client.")


def _allow_changes_beside(path: Path) -> None:
    """A folder's ReadOnly attribute protects nothing in it, whereas its mode here would."""
    if not os.access(path.parent, os.W_OK):
        path.parent.chmod(path.parent.stat().st_mode | stat.S_IWUSR)


def _names(call: Call, path: str) -> list[str]:
    names = [name for name in re.split(r"[/\\]", path) if name]
    # Azure drops trailing dots, unless it is asked not to.
    if call.headers.get("x-ms-allow-trailing-dot", "").lower() != "true":
        names = [name.rstrip(".") for name in names]
    if len(path) > 2048 or any(
        name in ("", ".", "..") or len(name) > 255 or _ILLEGAL.search(name) for name in names
    ):
        raise ApiError(400, "InvalidResourceName", "The specified resource name contains invalid characters.")
    return names


def _locate(call: Call, path: str) -> Path:
    """Where a file or directory is, in whatever case it was made, or else where it would be."""
    if exact := _as_written(call.root, names := _names(call, path)):
        return exact
    found = call.root
    for name in names:
        if not is_directory(found):
            raise ApiError(404, "ParentNotFound", "The specified parent path does not exist.")
        if not os.path.lexists(found / name):
            name = next((other for other in _entries(found) if other.lower() == name.lower()), name)
        found /= name
    return found


def _as_written(root: Path, names: list[str]) -> Path | None:
    """Whether the path exists in exactly this letter case, with no link on the way. It is the usual case, and quick."""
    found = str(root)
    try:
        for name in names:
            if stat.S_ISLNK(os.lstat(found := f"{found}/{name}").st_mode):
                return None
    except OSError:
        return None
    return Path(found)


def _entries(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.name for entry in entries]


def _existing(call: Call, is_right_type: Callable[[Path], bool]) -> Path:
    path = _locate(call, call.path)
    if not is_right_type(path):
        raise _not_found()
    return path


def _writable(call: Call) -> Path:
    if (path := _existing(call, is_file)).is_symlink():
        raise not_implemented("changing part of a link")
    _refuse_read_only(path)
    return path


def _describe(status: os.stat_result) -> dict[str, str]:
    changed, kind = iso_time(status.st_mtime), "Directory" if stat.S_ISDIR(status.st_mode) else "Archive"
    return {
        **version_headers(status),
        **{f"x-ms-file-{event}-time": changed for event in ("creation", "last-write", "change")},
        "x-ms-file-attributes": f"ReadOnly | {kind}" if _is_read_only(status) else kind,
        "x-ms-file-id": str(status.st_ino),
    }


def _size(call: Call) -> int:
    text = call.header("x-ms-content-length")
    if not text.isdecimal() or int(text) > _MAX_SIZE:
        raise ApiError(400, "InvalidHeaderValue", "The value of x-ms-content-length is not valid.")
    return int(text)


def _create_file(call: Call) -> Response:
    path, size = _locate(call, call.path), _size(call)
    if path.is_symlink():
        path.unlink()
    if path.exists() and not path.is_file():
        raise _wrong_type()
    _refuse_read_only(path)
    _allow_changes_beside(path)
    with path.open("wb") as file:
        file.write(call.body)
        file.truncate(size)
        return Response(None, 201, _describe(os.fstat(file.fileno())))


def _put_range(call: Call) -> Response:
    with _writable(call).open("r+b") as file:
        wanted = call.byte_range or call.header("x-ms-range")
        first, length = parse_range(wanted, os.fstat(file.fileno()).st_size)
        if wanted != f"bytes={first}-{first + length - 1}":
            raise ApiError(416, "InvalidRange", "The range reaches beyond the end of the file.")
        if call.header("x-ms-write") != "update":
            raise not_implemented("clearing a range of a file")
        if len(call.body) != length:
            raise ApiError(400, "InvalidHeaderValue", "Content-Length does not match the range.")
        file.seek(first)
        file.write(call.body)
        file.flush()
        return Response(None, 201, version_headers(os.fstat(file.fileno())))


def _set_attributes(call: Call, path: Path) -> Response:
    wanted = call.headers.get("x-ms-file-attributes", "").lower()
    if wanted not in ("none", "readonly") or path.is_symlink():
        raise not_implemented("setting properties, other than a file's size and the ReadOnly attribute")
    mode = path.stat().st_mode
    path.chmod(mode | stat.S_IWUSR if wanted == "none" else mode & ~0o222)
    return Response(None, 200, _describe(path.stat()))


def _set_directory_properties(call: Call) -> Response:
    return _set_attributes(call, _existing(call, is_directory))


def _set_file_properties(call: Call) -> Response:
    if "x-ms-content-length" not in call.headers:
        return _set_attributes(call, _existing(call, is_file))
    path = _writable(call)
    os.truncate(path, _size(call))
    return Response(None, 200, _describe(path.stat()))


def _get_file(call: Call) -> Response:
    def describe(status: os.stat_result) -> dict[str, str]:
        return {**_describe(status), "x-ms-type": "File"}

    if (path := _locate(call, call.path)).is_symlink():
        return send_link(call, share_link(link_target(call.root, path)), describe(path.lstat()))
    note_read(path)
    return send_file(path, call.method, call.byte_range, describe, _not_found())


def _delete_file(call: Call) -> Response:
    _refuse_read_only(path := _existing(call, is_file))
    _refuse_open(path)
    _allow_changes_beside(path)
    path.unlink()
    return Response(None, 202)


def _rename(call: Call) -> Response:
    share = f"{urlsplit(call.endpoint).path}/{call.root.name}/"
    origin = unquote(urlsplit(call.header("x-ms-file-rename-source")).path)
    if not origin.startswith(share):
        raise ApiError(400, "InvalidHeaderValue", "The source of a rename must be in the same share.")
    source, target = _locate(call, origin.removeprefix(share)), _locate(call, call.path)
    if not (is_directory(source) if call.query.get("restype") == "directory" else is_file(source)):
        raise _not_found()
    if source in target.parents or call.root in (source, target):
        raise ApiError(400, "InvalidFileOrDirectoryPathName", "A directory cannot be moved into itself.")
    if target != source and os.path.lexists(target):
        if (
            is_directory(target)
            or call.headers.get("x-ms-file-rename-replace-if-exists", "").lower() != "true"
        ):
            raise _exists()
        if call.headers.get("x-ms-file-rename-ignore-readonly", "").lower() != "true":
            _refuse_read_only(target)
        _refuse_open(target)
        if is_directory(source):
            target.unlink()
    status = source.lstat()
    source.replace(target.with_name(_names(call, call.path)[-1]) if target == source else target)
    return Response(None, 200, _describe(status))


def _create_directory(call: Call) -> Response:
    path = _locate(call, call.path)
    try:
        path.mkdir()
    except FileExistsError:
        raise (_exists() if is_directory(path) else _wrong_type()) from None
    return Response(None, 201, _describe(path.stat()))


def _get_directory(call: Call) -> Response:
    return Response(None, 200, _describe(_existing(call, is_directory).stat()))


def _delete_directory(call: Call) -> Response:
    path = _existing(call, is_directory)
    if path == call.root:
        raise ApiError(400, "InvalidUri", "The root directory of a share cannot be deleted.")
    _refuse_read_only(path)
    _allow_changes_beside(path)
    try:
        path.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        raise ApiError(409, "DirectoryNotEmpty", "The specified directory is not empty.") from None
    return Response(None, 202)


def _list(call: Call) -> Response:
    folder, size = _existing(call, is_directory), call.page_size
    prefix, marker = call.query.get("prefix", "").lower(), unquote(call.query.get("marker", ""))
    names = sorted(name for name in _entries(folder) if name >= marker and name.lower().startswith(prefix))
    include = call.query.get("include", "").lower().split(",")
    statuses = ((name, stored_status(folder / name)) for name in names[:size])
    entries = [
        _entry(name, listed_status(folder / name, status), include) for name, status in statuses if status
    ]
    following = quote(names[size], errors="replace") if len(names) > size else ""
    return listing(
        call, {"ShareName": call.root.name, "DirectoryPath": call.path}, "Entries", entries, following
    )


def _entry(name: str, status: os.stat_result, include: list[str]) -> str:
    tag = "Directory" if stat.S_ISDIR(status.st_mode) else "File"
    size = SHARE_LINK_SIZE if stat.S_ISLNK(status.st_mode) else status.st_size
    properties = [element("Content-Length", size)] if tag == "File" else []
    if "timestamps" in include:
        events = ("CreationTime", "LastAccessTime", "LastWriteTime", "ChangeTime")
        properties += [element(event, iso_time(status.st_mtime)) for event in events]
        properties.append(element("Last-Modified", http_time(status.st_mtime)))
    if "etag" in include:
        properties.append(element("Etag", etag(status)))
    content = f"{element('FileId', status.st_ino)}{name_element(name)}<Properties>{''.join(properties)}</Properties>"
    return f"<{tag}>{content}</{tag}>"


def _get_share(call: Call) -> Response:
    return Response(None, 200, version_headers(call.root.stat()))


# By method, `restype` and `comp`.
OPERATIONS: dict[tuple[str, str | None, str | None], Callable[[Call], Response]] = {
    ("PUT", None, None): _create_file,
    ("PUT", None, "range"): _put_range,
    ("PUT", None, "properties"): _set_file_properties,
    ("PUT", None, "rename"): _rename,
    ("GET", None, None): _get_file,
    ("HEAD", None, None): _get_file,
    ("DELETE", None, None): _delete_file,
    ("PUT", "directory", None): _create_directory,
    ("PUT", "directory", "properties"): _set_directory_properties,
    ("PUT", "directory", "rename"): _rename,
    ("GET", "directory", None): _get_directory,
    ("HEAD", "directory", None): _get_directory,
    ("GET", "directory", "list"): _list,
    ("DELETE", "directory", None): _delete_directory,
    ("GET", "share", None): _get_share,
    ("HEAD", "share", None): _get_share,
}
