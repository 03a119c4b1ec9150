"""The runner, packed as a file on the runs share whose name is the hash of its content."""

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

from batchyard.cloud.services.store import Store


def runner_file() -> str:
    return f".batchyard/runner/{hashlib.sha256(_runner()).hexdigest()[:16]}.pyz"


def upload_runner(store: Store) -> None:
    if store.stat(runner_file()) is None:
        store.write(runner_file(), _runner())


@cache
def _runner() -> bytes:
    """The node and contract packages, under an empty `batchyard` that imports nothing of the client."""
    root = Path(__file__).parents[2]
    sources = {
        f"batchyard/{package}/{path.name}": path.read_bytes()
        for package in ("contract", "node")
        for path in sorted((root / package).glob("*.py"))
    }
    sources["batchyard/__init__.py"] = b""
    sources["__main__.py"] = sources.pop("batchyard/node/bootstrap.py")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sources.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = (
                3  # This stands for Unix. The default differs on Windows, and so would the hash.
            )
            archive.writestr(entry, source)
    return buffer.getvalue()
