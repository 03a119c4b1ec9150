"""Commands that need no cloud, beside importing the Batch SDK."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from batchyard.api.project.scaffold import init_project
from benchmarks.timing import Row, Sample, at_most, side_by_side, timed

ROUNDS = 3  # for each repeat, since these are short and noisy


def measure(folder: Path, repeats: int) -> Iterator[Row]:
    init_project(root := folder / "project")

    def python(*arguments: str) -> Callable[[], Sample]:
        words = [sys.executable, "-P", *arguments]
        return lambda: timed(lambda: subprocess.run(words, cwd=root, check=True, capture_output=True))

    sides = [python("-m", "batchyard", word) for word in ("--help", "validate")]
    sides.append(python("-c", "import azure.batch"))
    side_by_side(1, *sides)  # writes the bytecode
    usage, validate, baseline = side_by_side(repeats * ROUNDS, *sides)
    yield at_most("`--help`", usage, "`import azure.batch`", baseline, 1)
    yield at_most("`validate`, with the example jobs", validate, "`import azure.batch`", baseline, None)
