"""The runner's entry point, which is `__main__.py` in its archive.

It unpacks the archive once on each node. There Python keeps its bytecode, and needs the share for no import.
"""

import os
import shutil
import sys
from importlib import import_module
from pathlib import Path


def unpacked(archive: Path) -> Path:
    """The archive's name is the hash of its content."""
    folder = Path(os.environ["AZ_BATCH_NODE_SHARED_DIR"], "batchyard", "runners", archive.stem)
    if not folder.is_dir():
        draft = folder.with_suffix(f".{os.getpid()}")
        try:
            shutil.unpack_archive(archive, draft, "zip")
            draft.rename(folder)
        except OSError:  # another task was first, or the disk is full, which the runner must live to report
            shutil.rmtree(draft, ignore_errors=True)
    return folder if folder.is_dir() else archive


if __name__ == "__main__":
    os.umask(0o022)
    sys.path[0] = str(unpacked(Path(sys.path[0])))
    sys.exit(import_module("batchyard.node.main").main())
