"""A Python for Pulumi to start, which has Pulumi's SDK, azure-native and Batchyard imported already.

Those imports are two thirds of the cost of a `pulumi up`. `command()` gives a small program for PULUMI_PYTHON_CMD.
It hands its arguments, folder, environment and streams to a server, which forks a process that runs them. Killing
the small program kills that process. `batchyard demo` and the tests of installation still start a real Python.
"""

import atexit
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from importlib import import_module
from pathlib import Path

_OURS = ("program", "network", "key_vault", "runs_actions", "job_actions")
_AZURE = (
    "authorization",
    "batch",
    "keyvault",
    "managedidentity",
    "network",
    "privatedns",
    "resources",
    "storage",
)
_PIP_LIST = ["-m", "pip", "list", "-v", "--format", "json"]
# Anything but the three calls that Pulumi makes for each command, and any other module path, gets a real Python.
_CLIENT = """\
import json, os, socket, sys
python, address, module_path, pip_list = {settings}
words = sys.argv[1:]
if words == pip_list and os.getenv("PYTHONPATH") == module_path:
    sys.exit(sys.stdout.write(open(address + ".packages").read()) and 0)
is_known = "pulumi.dynamic" in words or any(word.endswith("pulumi-language-python-exec") for word in words)
if not is_known or os.getenv("PYTHONPATH") != module_path:
    os.execv(python, [python, *words])
link = socket.socket(socket.AF_UNIX)
link.connect(address)
socket.send_fds(link, [b"!"], [0, 1, 2])
link.sendall(json.dumps([words, os.getcwd(), dict(os.environ)]).encode() + b"\\n")
sys.exit(int(link.recv(8) or 1))
"""


@cache
def command():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    address = str(folder / "socket")
    server = subprocess.Popen(
        [sys.executable, "-u", "-P", __file__, address], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(server.communicate)
    Path(f"{address}.packages").write_bytes(subprocess.check_output([sys.executable, *_PIP_LIST]))
    settings = (sys.executable, address, os.getenv("PYTHONPATH"), _PIP_LIST)
    (folder / "client.py").write_text(_CLIENT.format(settings=repr(settings)))
    (program := folder / "python").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -IS "{folder}/client.py" "$@"\n'
    )
    program.chmod(0o755)
    assert server.stdout.readline() == b"ready\n"
    return str(program)


def _serve(address):
    """Serve until standard input closes, which it does when the tests end."""
    for name in _OURS:
        import_module(f"batchyard.components.{name}")
    for name in _AZURE:
        dir(import_module(f"pulumi_azure_native.{name}"))  # These modules load on first use.
    for name in ("batch", "blob_container", "share"):
        import_module(f"batchyard.cloud.services.{name}")
    listener = socket.create_server(address, family=socket.AF_UNIX)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready")
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as link:
            if os.fork() == 0:
                try:
                    _supervise(link)
                finally:
                    os._exit(0)


def _supervise(link):
    """Run one request in a child, and report its exit code. If the client goes first, kill the child."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(link, 1, 3)[1]
    request = json.loads(link.makefile().readline())
    ended, alive = os.pipe()
    if (child := os.fork()) == 0:
        os._exit(_run(streams, *request))
    for descriptor in (alive, *streams):
        os.close(descriptor)
    if link in select.select([link, ended], [], [])[0]:
        os.kill(child, signal.SIGKILL)
    link.sendall(str(abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))).encode())


def _run(streams, words, folder, env):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = [word for word in words if word not in ("-u", "-m")]
    try:
        if "-m" in words:
            sys.path.insert(0, folder)
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    _serve(sys.argv[1])
