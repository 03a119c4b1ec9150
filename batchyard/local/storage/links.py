"""The symbolic links that tasks make through their mounts, as Azure would have stored them.

On a share, Linux's mfsymlinks option writes a small file that holds the target. In a container, BlobFuse writes
a blob whose content is the target, and marks it in its metadata. Neither service follows a link.
"""

import hashlib
import os
import stat
from pathlib import Path

from starlette.responses import Response

from ..web import parse_range
from .call import Call

SHARE_LINK_SIZE = 1067
_MOUNTS = "/mnt/batch/tasks/fsmounts"


def stored_status(path: Path) -> os.stat_result | None:
    """The `lstat` of a link, a file or a directory. None for anything else, or if the path has gone."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) else None


def is_file(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def is_directory(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def link_target(root: Path, link: Path) -> bytes:
    """A link's target, as it would read on Azure.

    Local mounts are links themselves. A task that resolves a path therefore gets our folder
    <storage>/<account>/<service>/<name>, where on Azure it would get the mount's path.
    """
    written, root = str(link.readlink()), root.resolve()
    folder = link.parent.resolve()
    target = Path(os.path.normpath(folder / written))
    if target.is_relative_to(root):
        written = os.path.relpath(target, folder) if written.startswith("/") else written
    elif target.is_relative_to(storage := root.parents[2]) and (
        parts := target.relative_to(storage).parts[2:]
    ):
        written = "/".join([_MOUNTS, *parts])
    return os.fsencode(written)


def share_link(target: bytes) -> bytes:
    """The content of the file that stands for a link on a share, in the Minshall+French (mfsymlinks) format."""
    digest = hashlib.md5(target, usedforsecurity=False).hexdigest().encode()
    return (b"XSym\n%04d\n%s\n%s\n" % (len(target), digest, target)).ljust(SHARE_LINK_SIZE)[:SHARE_LINK_SIZE]


def send_link(call: Call, content: bytes, headers: dict[str, str]) -> Response:
    """Answer GET or HEAD."""
    code, headers = 200, {"Content-Type": "application/octet-stream", **headers}
    if call.byte_range and call.method == "GET":
        first, length = parse_range(call.byte_range, len(content))
        headers["Content-Range"] = f"bytes {first}-{first + length - 1}/{len(content)}"
        code, content = 206, content[first : first + length]
    headers["Content-Length"] = str(len(content))
    return Response(None if call.method == "HEAD" else content, code, headers)
