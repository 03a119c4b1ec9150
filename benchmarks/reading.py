"""Print a long log and a long series, beside a tenth of each."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from batchyard.cli.main import app
from batchyard.cloud.records.store import attempt_folder
from benchmarks.stacks import runs_folder, warm_site
from benchmarks.timing import Row, Sample, at_most, in_new_process, side_by_side, timed
from tests.harness import Site

LOG_MB, POINTS = 200, 1_000_000
PART = 10
# Each command, and the fewest bytes that it can print for the whole input.
COMMANDS = {
    "logs --json": LOG_MB * 10**6,
    "metrics": 0,
    "metrics --csv": 40 * POINTS,
    "metrics --json": 80 * POINTS,
    "report": 0,
}


def measure(folder: Path, repeats: int) -> Iterator[Row]:
    with warm_site(folder / "project") as site:
        site.finish("part", {"command": "true"})
        _write_results(site, "first", LOG_MB, POINTS)
        _write_results(site, "part", LOG_MB // PART, POINTS // PART)
        for command in COMMANDS:
            yield _row(site, command, repeats)


def _row(site: Site, command: str, repeats: int) -> Row:
    part, whole = side_by_side(
        repeats,
        lambda: in_new_process(_command, site.root, command, "part"),
        lambda: in_new_process(_command, site.root, command, "first"),
    )
    assert (site.root / "printed").stat().st_size > COMMANDS[command]
    size = f"{LOG_MB} MB" if command.startswith("logs") else f"{POINTS:,} points"
    return at_most(f"`{command}`, {size}", whole, "a tenth of it", part, 1.5 * PART).in_little_memory()


def _write_results(site: Site, job: str, megabytes: int, points: int) -> None:
    attempt = runs_folder(site) / attempt_folder(site.workspace().run(job).key, "main", 1)
    with (attempt / "rank-0.log").open("w") as log:
        log.writelines([("epoch 1 loss 0.25".ljust(99, ".") + "\n") * 10_000] * megabytes)
    # The second half of the steps comes first, so that they have to be sorted, as after a retry.
    steps = ((number + points // 2) % points for number in range(points))
    with (attempt / "metrics.jsonl").open("w") as metrics:
        for step in steps:
            point = {"name": "loss", "step": step, "value": math.sin(step / 999), "time": 1.7e9 + step / 8}
            metrics.write(json.dumps(point) + "\n")


def _command(root: Path, command: str, job: str) -> Sample:
    os.chdir(root)
    arguments = [*command.split(), job, "--stack", "local", *(["--force"] if command == "report" else [])]
    with Path("printed").open("w") as printed, redirect_stdout(printed):
        return timed(lambda: app(arguments, standalone_mode=False))
