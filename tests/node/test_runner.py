"""The runner as Azure starts it: as root, with the node contract's defaults wherever this machine can meet them."""

import json
import os
import pwd
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import eventually
from hypothesis import given
from hypothesis import strategies as st

from batchyard.contract.facts import PoolFacts
from batchyard.node import container
from batchyard.node.log import Log
from batchyard.node.metrics import Lines

SYSTEM_PYTHON = "/usr/bin/python3"


def test_a_folder_that_is_no_mount_is_never_written_to(node):
    done = node.run({"command": "true"}, MOUNT_CHECK=None)
    assert (done.returncode, done.stderr) == (1, "batchyard: the volume 'runs' is not mounted on node node\n")
    assert not (node.folder / "tasks").exists()


def test_a_gpu_node_without_a_driver_fails_the_run(node):
    (node.root / "bin").mkdir()
    (node.root / "bin/nvidia-smi").symlink_to(shutil.which("false"))
    assert node.run({"command": "echo on the CPU"}, gpus=1).returncode == 1
    assert node.attempts()[0]["cause"] == "gpu"
    assert "driver is missing" in node.log()
    assert "on the CPU" not in node.log()


@pytest.mark.parametrize("has_room", [True, False])
def test_the_runner_keeps_its_bytecode_on_the_node_and_runs_even_if_it_cannot(node, has_room):
    runners = node.root / "shared/batchyard/runners"
    if not has_room:
        runners.parent.mkdir()
        runners.touch()
    assert node.run({"command": "echo ran"}).returncode == 0
    assert node.log() == "ran\n"
    assert any(runners.glob("runner/batchyard/node/__pycache__/main.*.pyc")) == has_room


def test_a_finished_task_that_batch_requeues_does_not_run_again(node):
    assert [node.run({"command": "echo once; exit 3"}).returncode for _ in range(2)] == [3, 3]
    assert len(node.attempts()) == 1


@pytest.mark.skipif(
    os.geteuid() != 0 or not Path(SYSTEM_PYTHON).exists(), reason="needs root and a system Python"
)
def test_the_command_runs_unprivileged_though_batchs_folders_are_closed(node):
    (node.root / "task").chmod(0o750)
    command = 'id -u >/dev/stderr; touch here outputs/x "$BATCHYARD_SCRATCH/x"; python -m pip --version >/dev/null; touch "$VIRTUAL_ENV/x"'
    assert node.run({"command": command}, python=SYSTEM_PYTHON, USER="nobody").returncode == 0, node.log()
    assert node.log() == f"{pwd.getpwnam('nobody').pw_uid}\n"


@pytest.mark.parametrize("command", ["exec sleep 900", "trap 'exit 0' TERM; sleep 900 & wait"])
def test_a_node_that_shuts_down_gives_no_result_and_the_next_attempt_finds_no_scratch_left(node, command):
    first = 'touch "$BATCHYARD_SCRATCH/big"; echo $$ > outputs/pid'
    spec = {"command": f"[ $BATCHYARD_ATTEMPT = 1 ] || exit 0; {first}; {command}"}
    runner = node.start(spec)
    eventually(
        lambda: [path.read_text() for path in node.folder.glob("outputs/default/pid")] not in ([], [""])
    )
    pid = int((node.folder / "outputs/default/pid").read_text())
    runner.terminate()
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGTERM)
    eventually(lambda: "state" in node.attempts()[0])
    assert (node.attempts()[0]["state"], runner.poll()) == (
        "interrupted",
        None,
    )  # exiting would count as a failure
    runner.kill()
    runner.communicate()

    (left := node.root / "shared/batchyard/scratch/killed").mkdir()
    (left / "lock").touch()
    assert node.run(spec).returncode == 0
    assert [attempt["state"] for attempt in node.attempts()] == ["interrupted", "succeeded"]
    assert list(left.parent.iterdir()) == []


def test_a_replaced_outputs_folder_is_still_kept(node):
    command = "rm outputs; mkdir outputs; echo kept > outputs/f; ln -s absent outputs/broken; sleep 1"
    assert node.run({"command": command}).returncode == 0
    assert [path.read_text() for path in (node.folder / "outputs/default").iterdir()] == ["kept\n"]
    assert "./outputs was replaced" in node.log()


def test_what_docker_is_told_and_what_it_answers(tmp_path, monkeypatch):
    """Only podman can run here, and it has no GPUs."""
    monkeypatch.setattr(container, "INFINIBAND", tmp_path)
    plain, linked = (SimpleNamespace(pool=PoolFacts(0, 1, value)) for value in (False, True))
    assert container.device_options("docker", ["1", "3"], plain) == ["--gpus", '"device=1,3"']
    assert container.device_options("docker", [], plain) == ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    assert {f"--device={tmp_path}", "--ulimit=memlock=-1"} < set(
        container.device_options("docker", ["0"], linked)
    )
    stderr = "docker: exec: sh: executable file not found\n\nRun 'docker run --help' for more information\n"
    assert container.start_error(stderr) == "docker: exec: sh: executable file not found"


def test_a_huge_log_without_a_line_end_takes_constant_memory(node):
    command = "head -c 300000000 /dev/zero | tr '\\0' x; echo; echo loss=1; ps -o rss= -p $PPID > outputs/rss"
    assert node.run({"command": command, "metrics": {"loss": r"loss=(\S+)"}}).returncode == 0
    assert int((node.folder / "outputs/default/rss").read_text()) < 60_000
    assert json.loads((node.folder / "tasks/main/attempt-1/metrics.jsonl").read_text())["value"] == 1


@given(st.lists(st.sampled_from(["abab", "ab", "a", "b", "ababc", "\n", "x"])), st.integers(1, 5))
def test_a_secret_is_masked_however_the_output_is_cut(tmp_path_factory, pieces, size):
    path, text = tmp_path_factory.mktemp("log") / "log", "".join(pieces)
    path.touch()
    (log := Log(path)).mask(["abab", "ababc"])
    for start in range(0, len(text), size):
        log.write(text[start : start + size].encode())
    log.close()
    assert "abab" not in path.read_text()
    assert path.read_text() == re.sub("ababc|abab", "***", text)


def test_lines_end_at_either_kind_of_break():
    lines = Lines()
    assert [lines.feed(piece) for piece in (b"a\r\nb", b"c\rd", b"\n")] == [["a"], ["bc"], ["d"]]
