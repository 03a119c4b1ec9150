"""Files of tasks and nodes. They are read from the node, and go when it does."""

import asyncio
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from starlette.responses import Response

from ..folders import inside, visible_status
from ..web import send_file
from ..wire import ApiError, Json, batch_time, http_time
from .call import Call
from .tasks import find_node


def _root(call: Call) -> Path:
    if "node" in call.names:
        return call.node.root
    task = call.task
    if "nodeInfo" not in task.doc or task.state in ("active", "preparing"):
        message = "The specified operation is not valid for the current state of the resource."
        raise ApiError(409, "OperationInvalidForCurrentState", message, Reason=f"The task is {task.state}.")
    node = find_node(task, task.doc["nodeInfo"])
    if node is None:
        raise ApiError(404, "NodeNotFound", "The node that ran the task has left its pool.")
    return node.root / task.doc["nodeInfo"]["taskRootDirectory"]


def _mode(status: os.stat_result) -> str:
    return f"0o{status.st_mode:o}"


def _content_type(name: str) -> str:
    return "text/plain" if name.endswith(".txt") else "application/octet-stream"


async def get_file(call: Call) -> Response:
    def describe(status: os.stat_result) -> dict[str, str]:
        return {
            "Last-Modified": http_time(status.st_mtime),
            "Content-Type": _content_type(call.names["file"]),
            "ocp-batch-file-isdirectory": "False",
            "ocp-batch-file-mode": _mode(status),
            "ocp-batch-file-url": quote(f"{call.base}/{call.path}", safe=""),
        }

    path, request = inside(_root(call), call.names["file"]), call.request
    missing = ApiError(404, "FileNotFound", "The specified file does not exist.")
    byte_range = request.headers.get("ocp-range")
    # Unlike Storage, Batch answers a range with 200.
    response = await asyncio.to_thread(send_file, path, request.method, byte_range, describe, missing, 200)
    if request.method == "GET":  # Batch sends the content in chunks, with no length.
        del response.headers["Content-Length"]
    return response


async def list_files(call: Call) -> Response:
    root = _root(call)
    recursive = call.request.query_params.get("recursive", "").lower() == "true"
    found = await asyncio.to_thread(dict, _walk(root, "", recursive))

    def view(name: str) -> Json:
        status = found[name]
        entry: Json = {"name": name, "url": f"{call.base}/{call.path}/{quote(name)}"}
        if stat.S_ISDIR(status.st_mode):
            return {**entry, "isDirectory": True}
        properties = {
            "lastModified": batch_time(status.st_mtime),
            "contentLength": str(status.st_size),
            "contentType": _content_type(name),
            "fileMode": _mode(status),
        }
        return {**entry, "isDirectory": False, "properties": properties}

    return call.page("files", {name: name for name in found}, view, ("name",))


def _walk(root: Path, within: str, recursive: bool) -> Iterator[tuple[str, os.stat_result]]:
    try:
        paths = list((root / within).iterdir())
    except OSError:
        return
    for path in paths:
        if status := visible_status(root, path):
            yield within + path.name, status
            if recursive and stat.S_ISDIR(status.st_mode) and not path.is_symlink():
                yield from _walk(root, f"{within}{path.name}/", recursive)
