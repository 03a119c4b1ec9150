import json
import os
import shutil
import signal
import ssl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from local.harness import Azure, alive, eventually

from batchyard.local.control import LocalCloud, LocalCloudError


def server_pid(cloud):
    return json.loads((cloud.folder / "server.json").read_text())["pid"]


def busy(cloud):
    """A cloud with a task that sleeps the first time it runs, and that task's processes."""
    azure = Azure(cloud)
    azure.pool(mountConfiguration=[azure.share_mount()])
    azure.job()
    seen = '"$AZ_BATCH_NODE_MOUNTS_DIR/files/seen"'
    azure.task(
        "t", f"test -e {seen} && exec python3 -m pip --version; touch {seen}; sleep 600 & echo $$ $!; wait"
    )
    script, child = azure.printed_pids("t")
    return azure, [script, child]


def test_control_imports_only_the_standard_library():
    script = "import sys; known = set(sys.modules); import batchyard.local.control; print(*set(sys.modules) - known)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {name.split(".")[0] for name in loaded.split()} - sys.stdlib_module_names == {"batchyard"}


def test_many_callers_get_one_private_server_that_outlives_them(own_cloud):
    script = (
        "import sys, pathlib; from batchyard.local.control import LocalCloud; "
        "print(LocalCloud(pathlib.Path(sys.argv[1])).start().port)"
    )

    def start(number):
        if number % 2:
            return own_cloud.start().port
        return int(subprocess.check_output([sys.executable, "-c", script, own_cloud.folder], timeout=60))

    assert (own_cloud.running(), own_cloud.stop()) == (None, False)
    with ThreadPoolExecutor(6) as threads:
        ports = set(threads.map(start, range(6)))
    endpoint = own_cloud.running()
    assert ports == {endpoint.port}
    for name in (".", "token", "server.pem", "state.db"):
        assert stat.S_IMODE((own_cloud.folder / name).stat().st_mode) & 0o077 == 0

    authority = endpoint.ca_file.read_text()
    assert (own_cloud.stop(), own_cloud.running(), own_cloud.stop()) == (True, None, False)
    assert (own_cloud.start().token, endpoint.ca_file.read_text()) == (endpoint.token, authority)


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/batch/a/jobs", 403, "AuthenticationFailed"),
        ("/blob/a/b", 401, "InvalidAuthenticationInfo"),
        ("/file/a/b", 401, "InvalidAuthenticationInfo"),
        ("/arm/read", 401, "AuthenticationFailed"),
    ],
)
def test_strict_tls_accepts_the_server_and_the_server_refuses_a_wrong_token(shared_cloud, path, status, code):
    endpoint = shared_cloud.start()
    context = ssl.create_default_context(cafile=endpoint.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with closing(HTTPSConnection("127.0.0.1", endpoint.port, context=context)) as connection:
        connection.request("POST", path, headers={"Authorization": "Bearer wrong"})
        response = connection.getresponse()
        assert response.status == status
        assert code in response.read().decode()


def test_stop_ends_the_tasks_and_they_run_again_after_a_move(own_cloud, tmp_path):
    azure, pids = busy(own_cloud)
    own_cloud.stop()
    assert not any(map(alive, pids))
    azure.cloud = LocalCloud(own_cloud.folder.rename(tmp_path / "moved"))
    try:
        azure.connect()
        info = azure.task_in("completed", "t").execution_info
    finally:
        azure.cloud.stop()
    assert (info.result, info.requeue_count, info.retry_count) == ("success", 1, 0)


@pytest.mark.parametrize("then", ["start", "stop"])
def test_what_a_killed_server_left_running_is_ended(own_cloud, then):
    azure, pids = busy(own_cloud)
    os.kill(server_pid(own_cloud), signal.SIGKILL)
    eventually(lambda: own_cloud.running() is None)
    assert all(map(alive, pids))
    getattr(own_cloud, then)()
    assert not any(map(alive, pids))
    azure.connect()
    assert azure.task_in("completed", "t").execution_info.requeue_count == 1


def test_a_copy_leaves_the_original_alone_and_deleting_the_folder_ends_everything(own_cloud, tmp_path):
    _, pids = busy(own_cloud)
    copy = LocalCloud(shutil.copytree(own_cloud.folder, tmp_path / "copy", symlinks=True))
    assert (copy.running(), copy.stop()) == (None, False)
    processes = [server_pid(own_cloud), *pids]
    assert all(map(alive, processes))
    shutil.rmtree(own_cloud.folder)
    eventually(lambda: not any(map(alive, processes)))
    assert not own_cloud.folder.exists()


def test_a_server_that_nobody_uses_leaves(own_cloud):
    own_cloud.folder.mkdir(parents=True)
    script = (
        "import os, pathlib, sys; from batchyard.local import server; server.IDLE_SECONDS = 0.1; "
        "folder = pathlib.Path(sys.argv[1]); server.serve(folder, os.open(folder / 'server.lock', os.O_CREAT))"
    )
    subprocess.run([sys.executable, "-c", script, own_cloud.folder], timeout=60, check=True)
    assert (own_cloud.folder / "port").exists()
    assert not (own_cloud.folder / "server.json").exists()


def test_a_failure_to_start_says_why(own_cloud, monkeypatch):
    monkeypatch.setenv("BATCHYARD_LOCAL_CLOCK", "fast")
    with pytest.raises(LocalCloudError, match="BATCHYARD_LOCAL_CLOCK must be a positive number"):
        own_cloud.start()
    (own_cloud.folder / "format").write_text("99")
    with pytest.raises(LocalCloudError, match="format 99"):
        own_cloud.start()
