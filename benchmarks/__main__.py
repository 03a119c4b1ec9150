"""Run the benchmarks, and print their results as a Markdown table."""

import argparse
import os
import platform
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from batchyard.api.project.pulumi_cli import ensure_pulumi

NAMES = (
    "submit",
    "preview",
    "status",
    "startup",
    "snapshot",
    "download",
    "reading",
    "unpack",
    "runner",
    "trials",
    "feedback",
)


def main() -> None:
    options = _options()
    # An installed package has its bytecode. Without it, every command would be timed compiling itself.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PATH"] += os.pathsep + str(ensure_pulumi().parent)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, medians of {options.repeats}\n")
    print("| Work | Batchyard | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|", flush=True)
    for name in options.only or NAMES:
        _run(name, options.repeats)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=NAMES, help="run this one; may be repeated")
    parser.add_argument("--repeats", type=int, default=3, help="how many times each side is timed")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


def _run(name: str, repeats: int) -> None:
    started, load = time.monotonic(), os.getloadavg()[0]
    with tempfile.TemporaryDirectory(prefix="batchyard-benchmark-") as scratch:
        folder = Path(scratch).resolve()
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        for row in import_module(f"benchmarks.{name}").measure(folder, repeats):
            print(row, flush=True)
    print(f"{name}: took {time.monotonic() - started:.0f} s; load before it {load:.1f}", file=sys.stderr)


if __name__ == "__main__":
    main()
