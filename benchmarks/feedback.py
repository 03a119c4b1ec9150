"""How soon a researcher sees a job's output, on a warm local pool."""

import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.stacks import warm_site
from benchmarks.timing import Row, Sample, side_by_side
from tests.harness import Site

LINES = 20
# It waits first, so that no line is written before `logs` has started.
CLOCK = f"""import time
time.sleep(2)
for _ in range({LINES}):
    print("written", time.time())
    time.sleep(0.23)
"""


def measure(folder: Path, repeats: int) -> Iterator[Row]:
    with warm_site(folder / "project") as site:
        (first,) = side_by_side(repeats, lambda: _edit_and_submit(site))
        delays = _log_delays(site)
    yield Row("Edit, `submit --wait`, first log line", first)
    typical, result = Sample(statistics.median(delays)), f"slowest of {LINES} lines: {max(delays):.2f} s"
    yield Row("`logs -f`, from write to screen", typical, "", result, "within 1 s", max(delays) <= 1)


def _edit_and_submit(site: Site) -> Sample:
    word = uuid.uuid4().hex
    site.job("edited", {"command": "python train.py"}, {"train.py": f"print('{word}')\n"}, declare=False)
    started = time.time()
    (seen,) = (at for at, line in _lines(site, "submit", "edited", "--wait") if line == word)
    return Sample(seen - started)


def _log_delays(site: Site) -> list[float]:
    run = site.submit("clock", {"command": "python clock.py"}, {"clock.py": CLOCK})
    lines = _lines(site, "logs", run.id, "-f")
    delays = [at - float(line.split()[1]) for at, line in lines if line.startswith("written")]
    assert len(delays) == LINES
    return delays


def _lines(site: Site, *arguments: str) -> list[tuple[float, str]]:
    """What a command prints, with the time at which each line came."""
    words = [*site.program, *arguments]
    with subprocess.Popen(words, cwd=site.root, env=site.env, stdout=subprocess.PIPE, text=True) as process:
        lines = [(time.time(), line.strip()) for line in process.stdout or ()]
    assert process.returncode == 0, lines
    return lines
