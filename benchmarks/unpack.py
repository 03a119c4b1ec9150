"""Unpack a snapshot of many small files, as the runner does, beside `tar xzf`."""

import itertools
import random
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from batchyard.cloud.code.snapshot import Snapshot
from batchyard.node.unpack import unpack
from benchmarks.stacks import runs_folder, warm_site
from benchmarks.timing import Row, Sample, at_most, side_by_side, timed

FILES = 20_000


def measure(folder: Path, repeats: int) -> Iterator[Row]:
    _write_labels(code := folder / "code")
    with warm_site(folder / "project") as site:
        snapshot = Snapshot.of(code)
        snapshot.upload(site.workspace().clients.records.share)
        archive = Path(shutil.copy(runs_folder(site) / snapshot.path, folder))
    targets = (folder / f"unpacked{number}" for number in itertools.count())

    def runner() -> Sample:
        return timed(lambda: unpack(archive, next(targets), lambda: None))

    def tar() -> Sample:
        (target := next(targets)).mkdir()
        return timed(lambda: subprocess.run(["tar", "xzf", archive, "-C", target], check=True))

    ours, baseline = side_by_side(repeats, runner, tar)
    yield at_most(f"Unpack {FILES:,} small files on the node", ours, "`tar xzf`", baseline, 3)


def _write_labels(code: Path) -> None:
    """One line each, as an image dataset's labels are."""
    (code / "labels").mkdir(parents=True)
    dice = random.Random(0)
    for number in range(FILES):
        (code / f"labels/{number}.txt").write_text(f"{number % 80} {dice.random():.4f} {dice.random():.4f}\n")
