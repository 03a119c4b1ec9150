"""Copy local files into a volume."""

from pathlib import Path

from batchyard.cloud.clients import Clients
from batchyard.cloud.code.folders import describe_file
from batchyard.cloud.code.scan import data_files
from batchyard.cloud.data.transfer import Transfer, upload
from batchyard.errors import InputError
from batchyard.host import is_windows
from batchyard.spec.stack import RUNS_SHARE
from batchyard.spec.volume_path import split_volume_path


def upload_to_volume(clients: Clients, source: Path, destination: str, *, force: bool) -> Transfer:
    if is_windows() and "\\" in destination:
        raise InputError(f"'{destination}' is a path in a volume. Write it with / instead of \\.")
    try:
        volume, path = split_volume_path(destination)
    except ValueError as error:
        raise InputError(str(error)) from None
    if volume == RUNS_SHARE:
        raise InputError("the runs share is written by runs only. Upload to a volume.")
    store = clients.volume(volume)
    if clients.connection.volumes[volume].read_only and clients.connection.volumes[volume].account:
        raise InputError(f"the volume '{volume}' is somebody else's, and read-only. Upload to another.")
    if source.is_dir():
        files = {f"{path}/{file.path}".lstrip("/"): file for file in data_files(source)}
        present = store.walk(path)
    elif source.is_file() and (file := describe_file(str(source), source.name)):
        if destination.endswith("/") or not path or store.has_folder(path):
            path = f"{path}/{source.name}".lstrip("/")
        files, present = {path: file}, list(filter(None, [store.stat(path)]))
    else:
        raise InputError(f"there is no file or folder {source}.")
    sent = upload(files, store, present, force=force)
    unchanged = sorted(files.keys() - set(sent))
    return Transfer(f"{volume}/{path}".rstrip("/"), sent, unchanged, sum(files[name].size for name in sent))
