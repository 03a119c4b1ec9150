"""The runner's entry point, which is `__main__.py` in its archive.

It unpacks the archive to the node's disk once. Python can then cache bytecode, and no import waits for the share.
"""

import os
import shutil
import sys
from importlib import import_module
from pathlib import Path


def unpacked(archive: Path) -> Path:
    """The folder to import the runner from. Each version has its own, since an archive is named by its hash."""
    folder = Path(os.environ["AZ_BATCH_NODE_SHARED_DIR"], "batchyard", "runners", archive.stem)
    if not folder.is_dir():
        draft = folder.with_suffix(f".{os.getpid()}")
        try:
            shutil.unpack_archive(archive, draft, "zip")
            draft.rename(folder)
        except OSError:
            # Another task unpacked it first, or the disk is full. Either way the runner can still start.
            shutil.rmtree(draft, ignore_errors=True)
    return folder if folder.is_dir() else archive


if __name__ == "__main__":
    os.umask(0o022)
    sys.path[0] = str(unpacked(Path(sys.path[0])))
    sys.exit(import_module("batchyard.node.main").main())
