"""Snapshot a large code folder, beside `tar czf`."""

import random
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from batchyard.cloud.cache import cache_folder
from batchyard.cloud.code.snapshot import Snapshot
from benchmarks.stacks import cloud_of, counted, idle_site, runs_folder
from benchmarks.timing import Row, Sample, faster, side_by_side, timed

FILES, FILE_BYTES = 10_000, 20_000


def measure(folder: Path, repeats: int) -> Iterator[Row]:
    _write_code(code := folder / "code")
    with idle_site(folder / "project") as site:
        site.up()
        share, uploaded = site.workspace().clients.records.share, []

        def snapshot() -> Sample:
            return counted(site, lambda: timed(lambda: Snapshot.of(code).upload(share)))

        def from_nothing() -> Sample:
            for kept in (cache_folder() / "hashes", runs_folder(site) / ".batchyard/code"):
                shutil.rmtree(kept, ignore_errors=True)
            return snapshot()

        def again() -> Sample:
            sample = snapshot()
            uploaded.append(cloud_of(site).requests()["bytes_in"])
            return sample

        first, unchanged, tar = side_by_side(repeats, from_nothing, again, lambda: _tar(code))
    work = f"Snapshot and upload {FILES:,} files, {FILES * FILE_BYTES / 1e6:.0f} MB"
    yield faster(work, first, "`tar czf`", tar, 1)
    row = faster("The same, unchanged", unchanged, "`tar czf`", tar, 10)
    yield row.provided("nothing uploaded", not any(uploaded))


def _write_code(code: Path) -> None:
    """Pieces of Python's standard library, so that it compresses as code does."""
    text = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    dice = random.Random(0)
    for number in range(FILES):
        path, start = (
            code / f"package{number // 50}/module{number}.py",
            dice.randrange(len(text) - FILE_BYTES),
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text[start : start + FILE_BYTES])


def _tar(code: Path) -> Sample:
    return timed(
        lambda: subprocess.run(["tar", "czf", code.with_suffix(".tgz"), "-C", code, "."], check=True)
    )
