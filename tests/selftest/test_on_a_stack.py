"""selftest when things go wrong: the cloud fails, it is interrupted, or it is asked for nonsense."""

import signal
import subprocess
from contextlib import contextmanager

from harness import CPU, gated
from selftest.remains import remains


def deploy(site):
    volumes = {"scratch": {"type": "share"}, "data": {"type": "blob"}}
    pools = {"cpu": CPU | {"mounts": list(volumes), "idle": "2h"}, "unmountable": CPU, "poor": CPU}
    site.configure(volumes=volumes, pools=pools)
    site.deploy()


@contextmanager
def selftest_until(site, step):
    """Start a selftest, and yield its process and what it has said once it tells of `step`."""
    command = [*site.program, "selftest", "--yes", "--pool", "cpu"]
    options = {"cwd": site.root, "env": site.env, "stderr": subprocess.PIPE, "text": True}
    # A shell that runs the tests in the background has set SIGINT to be ignored.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as process:
        try:
            said = ""
            while step not in said:
                said += (line := process.stderr.readline())
                assert line, said
            yield process, said
        finally:
            process.kill()


def test_bad_requests_and_a_refusal_change_nothing(shared):
    before = remains(shared)
    assert "Did you mean 'cpu'?" in shared.batchyard("selftest", "--pool", "cpus", code=2).stderr
    assert "Add --yes" in shared.batchyard("selftest", code=2).stderr
    asked = shared.batchyard("selftest", "--pool", "cpu", input="n\n", code=1).stderr
    assert "up to 1 x Standard_D4ds_v5" in asked
    assert "Pool 'poor'" not in asked
    assert remains(shared) == before


def test_faults_of_the_cloud_fail_the_checks_that_they_concern(shared):
    before = remains(shared)
    shared.batchyard("local", "fault", "mount-failure", "unmountable")
    shared.batchyard("local", "fault", "quota", "poor")
    printed = shared.batchyard("selftest", "--yes", "--pool", "unmountable", "--pool", "poor", code=1).stdout
    shared.batchyard("local", "fault", "clear")
    rows = {
        line.split()[1]: line
        for line in printed.splitlines()
        if line.startswith(("ok ", "failed ", "unknown "))
    }
    assert {name for name, row in rows.items() if row.startswith("failed")} == {
        "nodes/unmountable",
        "mounts/unmountable",
        "nodes/poor",
    }
    assert "lacks quota" in rows["nodes/poor"]
    assert rows["mmap/poor"].startswith("unknown")
    assert "batchyard 0." in printed
    assert remains(shared) == before


def test_from_python_it_reports_what_the_time_did_not_allow(shared):
    before = remains(shared)
    shared.batchyard("local", "fault", "capacity", "poor")
    checks = {check.name: check for check in shared.workspace().selftest("poor", timeout=2).checks}
    shared.batchyard("local", "fault", "clear")
    assert (checks["mounts/poor"].state, checks["one-winner"].state) == ("unknown", "ok")
    assert "--timeout" in checks["mounts/poor"].remedy
    assert remains(shared) == before


def test_an_interrupted_selftest_cleans_up_and_the_next_cleans_up_after_a_killed_one(shared):
    # Somebody else's run, with a name like selftest's and files in the same volume.
    theirs = shared.submit(
        "selftest-0123abcd",
        gated("go", before="echo 1 > ${{ outputs.a }}/f; echo started")
        | {"pool": "cpu", "outputs": {"a": "data"}},
    )
    shared.started("selftest-0123abcd")
    before = remains(shared)

    with selftest_until(shared, "the job 'time-limit'") as (process, _):
        process.kill()
    assert any(path.startswith("data/selftest-") for path in set(remains(shared)) - set(before))

    with selftest_until(shared, "the job 'sweep'") as (process, said):
        assert "left behind" in said
        process.terminate()
        assert process.wait() == 130
    assert remains(shared) == before

    with selftest_until(shared, "the job 'node'") as (process, said):
        assert "left behind" not in said
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert remains(shared) == before

    shared.open_gate("go")
    assert theirs.wait().state == "succeeded"
