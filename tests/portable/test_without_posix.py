"""Run the client in a Python from which the POSIX-only modules and functions have been removed."""

import json
import sys

import pytest

# Libraries choose their own code by platform as they load, so only Batchyard is told that this is Windows.
WITHOUT_POSIX = """
import os, pathlib, pkgutil, signal, sys, types
import asyncio, psutil, subprocess, typer
for name in ("fcntl", "pwd", "grp", "termios", "tty", "pty", "resource"):
    sys.modules[name] = None
for name in ("pwrite", "pread", "fchmod", "symlink", "link", "getuid", "geteuid", "killpg", "setsid", "fork"):
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL
os.environ["USERNAME"] = "researcher"
from batchyard import host
from batchyard.local import control
host.sys = control.sys = types.SimpleNamespace(platform="win32")
"""
IMPORT_ALL = """
import importlib
for package in ("spec", "plan", "cloud", "api", "cli", "report", "azureml"):
    found = importlib.import_module(f"batchyard.{package}")
    for module in pkgutil.walk_packages(found.__path__, f"{found.__name__}."):
        print(importlib.import_module(module.name).__name__)
"""
# The test's local cloud stands in for Azure, which a client finds without starting anything.
REACH_CLOUD = """
from batchyard.cloud.services import route
endpoint = control.Endpoint(int(os.environ["PORT"]), os.environ["TOKEN"], pathlib.Path(os.environ["CA"]))
route.LocalCloud = lambda folder: types.SimpleNamespace(start=lambda: endpoint)
"""
COMMAND = "from batchyard.cli.main import main; main()"


def deploy(site):
    site.up()


def test_every_client_module_imports(site):
    imported = site.run(sys.executable, "-c", WITHOUT_POSIX + IMPORT_ALL).stdout.split()
    assert {"batchyard.cloud.services.route", "batchyard.api.project.local_backend"} <= set(imported)


@pytest.mark.parametrize("command", ["demo", "status", "local env", "local stop"])
def test_a_local_stack_is_refused_before_anything_is_written(site, command):
    done = site.run(sys.executable, "-c", WITHOUT_POSIX + COMMAND, *command.split(), code=1)
    assert "local stacks need Linux or macOS" in done.stderr
    assert not site.project.work_folder.exists()


def test_a_job_is_submitted_and_fetched_with_a_connection_file(shared):
    (shared.root / "team.json").write_text(shared.workspace().clients.connection.to_json())
    endpoint = shared.cloud.start()
    shared.env |= {"PORT": str(endpoint.port), "TOKEN": endpoint.token, "CA": str(endpoint.ca_file)}

    def batchyard(*arguments, code=0):
        python = [sys.executable, "-X", "warn_default_encoding", "-c", WITHOUT_POSIX + REACH_CLOUD + COMMAND]
        done = shared.run(*python, *arguments, "--stack", "team.json", code=code)
        ours = [line for line in done.stderr.splitlines() if "site-packages" not in line]
        assert not [line for line in ours if "/batchyard/" in line and "EncodingWarning" in line]
        return done

    script = "#!/bin/sh\r\necho trained > outputs/model.txt\r\necho x > outputs/12:30.log\r\n"
    shared.job("train", {"command": "./bin/train"}, {"bin/train": script}, declare=False)
    batchyard("submit", "train", "--wait")
    fetched = json.loads(batchyard("download", "train", "--to", "got", "--json", code=1).stdout)
    assert [path.rpartition("/")[2] for path in fetched["failed"]] == ["12:30.log"]
    assert [file.read_text() for file in (shared.root / "got").rglob("model.txt")] == ["trained\n"]
    assert json.loads(batchyard("upload", "jobs/train/bin", "scratch/a", "--json").stdout)["copied"] == [
        "a/train"
    ]
