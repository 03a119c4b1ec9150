import json
import sys
from pathlib import Path

import pytest
from local.harness import alive, eventually, refused, shell


@pytest.fixture
def batch(azure):
    azure.pool(mountConfiguration=[azure.share_mount()], taskSlotsPerNode=2)
    azure.job(commonEnvironmentSettings=[{"name": "A", "value": "job"}, {"name": "B", "value": "job"}])
    return azure.batch


def test_a_task_gets_the_variables_of_batch_and_few_of_the_server(azure, batch):
    settings = [
        {"name": "B", "value": "$AZ_BATCH_TASK_ID/${A}/$UNSET"},
        {"name": "BATCHYARD_NODE_GPUS", "value": "2"},
    ]
    script = "python3 -c 'import json, os; print(json.dumps({**os.environ, \"cwd\": os.getcwd()}))'"
    azure.task("Env", script, environmentSettings=settings)
    task = azure.task_in("completed", "env")
    seen = json.loads(azure.output("env"))
    node = batch.get_node("pool", task.node_info.node_id)

    assert (task.execution_info.result, task.execution_info.exit_code) == ("success", 0)
    assert (seen["A"], seen["B"]) == ("job", "Env/job/$UNSET")
    assert seen["cwd"] == seen["AZ_BATCH_TASK_WORKING_DIR"]
    assert seen["cwd"] == f"{seen['AZ_BATCH_NODE_ROOT_DIR']}/workitems/job/job-1/Env/wd"
    assert (seen["BATCHYARD_NODE_ADDRESS"], seen["BATCHYARD_NODE_GPUS"]) == (node.ip_address, "2")
    assert seen["BATCHYARD_NODE_ENGINE"] in ("docker", "podman", "none")
    assert seen["PIP_FOR_TASKS"] == "inherited"
    assert not {"NOT_FOR_TASKS", "VIRTUAL_ENV", "AZ_BATCH_HOST_LIST"} & seen.keys()
    path = seen["PATH"].split(":")
    assert [entry.name for entry in Path(path[0]).iterdir()] == ["python3"]
    assert sys.prefix == sys.base_prefix or f"{sys.prefix}/bin" not in path
    assert [recent.task_id for recent in node.recent_tasks] == ["Env"]


def test_the_python_of_a_node_has_pip_and_none_of_our_packages(azure, batch):
    script = "python3 -m venv --without-pip v && python3 -m pip --python v/bin/python --version"
    azure.task("pip", f"{script} && ! python3 -c 'import psutil'")
    assert azure.task_in("completed", "pip").execution_info.exit_code == 0


def test_a_command_line_gets_no_shell(azure, batch):
    batch.create_task("job", {"id": "echo", "commandLine": "echo $HOME && 'a  b'"})
    batch.create_task(
        "job", {"id": "none", "commandLine": "no-such", "constraints": {"maxTaskRetryCount": 3}}
    )
    azure.task_in("completed", "echo")
    info = azure.task_in("completed", "none").execution_info
    assert azure.output("echo") == "$HOME && a  b\n"
    assert (info.failure_info.code, info.exit_code, info.retry_count) == ("CommandProgramNotFound", None, 0)


def test_each_retry_starts_in_a_clean_directory(azure, batch):
    script = 'ls | wc -l >> "$AZ_BATCH_NODE_MOUNTS_DIR/files/tries"; touch litter; exit 3'
    azure.task("t", script, constraints={"maxTaskRetryCount": 2})
    info = azure.task_in("completed", "t").execution_info
    assert (info.result, info.exit_code, info.retry_count) == ("failure", 3, 2)
    assert azure.share.get_file_client("tries").download_file().readall().split() == [b"0"] * 3


def test_terminating_kills_all_descendants_without_warning(azure, batch):
    script = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: open("warned", "w"))
bare = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={})
orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True, start_new_session=True)
print(f"{os.getpid()} {bare.pid} {int(orphan)}", flush=True)
time.sleep(600)
"""
    azure.task("t", 'exec python3 -c "$CODE"', environmentSettings=[{"name": "CODE", "value": script}])
    pids = azure.printed_pids("t")
    assert [alive(pid) for pid in pids] == [True] * 3
    batch.terminate_task("job", "t")
    info = azure.task_in("completed", "t").execution_info
    assert (info.failure_info.code, info.exit_code) == ("TaskEnded", 137)
    assert not any(map(alive, pids))
    assert "wd/warned" not in [file.name for file in batch.list_task_files("job", "t", recursive=True)]
    with refused(409, "TaskCompleted"):
        batch.terminate_task("job", "t")


def test_a_task_that_overruns_is_ended_and_not_retried(azure, batch):
    azure.task("t", "sleep 600", constraints={"maxWallClockTime": "PT0.2S", "maxTaskRetryCount": 2})
    info = azure.task_in("completed", "t").execution_info
    assert (info.failure_info.code, info.retry_count) == ("TaskEnded", 0)


def test_slots_limit_what_runs_and_deleting_frees_them(azure, batch):
    azure.task("too-big", "true", requiredSlots=3)
    azure.task("big", "echo $$; exec sleep 600", requiredSlots=2)
    [pid] = azure.printed_pids("big")
    azure.task("small", "true")
    counts = batch.get_job_task_counts("job")
    assert (counts.task_counts.active, counts.task_counts.running, counts.task_slot_counts.running) == (
        2,
        1,
        2,
    )
    batch.delete_task("job", "big")
    azure.task_in("completed", "small")
    assert not alive(pid)
    assert batch.get_task("job", "too-big").state == "active"


def test_only_a_failed_task_can_be_reactivated(azure, batch):
    azure.task("t", 'cd "$AZ_BATCH_NODE_SHARED_DIR"; test -e again || { touch again; exit 1; }')
    assert azure.task_in("completed", "t").execution_info.result == "failure"
    batch.reactivate_task("job", "t")
    assert azure.task_in("completed", "t").execution_info.result == "success"
    with refused(409, "OperationInvalidForCurrentState"):
        batch.reactivate_task("job", "t")


def test_task_files(azure, batch):
    azure.task("queued", "true", requiredSlots=9)
    azure.task("t", 'printf 0123456789; ln -s "$AZ_BATCH_NODE_ROOT_DIR/shared" out; touch out/x')
    place = azure.task_in("completed", "t").node_info
    assert azure.output("t", ocp_range="bytes=2-4") == "234"
    assert batch.get_task_file_properties("job", "t", "stdout.txt").content_length == 10
    assert [file.name for file in batch.list_task_files("job", "t")] == ["stderr.txt", "stdout.txt", "wd"]
    on_node = batch.download_node_file("pool", place.node_id, f"{place.task_root_directory}/stdout.txt")
    assert b"".join(on_node) == b"0123456789"
    with refused(416, "InvalidRange"):
        azure.output("t", ocp_range="bytes=10-20")
    with refused(404, "FileNotFound"):
        azure.output("t", "nothing")
    with refused(400, "InvalidUri"):
        azure.output("t", "wd/out/x")
    with refused(409, "OperationInvalidForCurrentState"):
        azure.output("queued")


def test_a_collection_answers_for_each_task_in_capitals(azure):
    azure.job()
    azure.task("old", "true")
    bodies = [{"id": name, "commandLine": "true"} for name in ("new", "OLD", "a.b")]
    results = azure.batch.create_task_collection("job", {"value": bodies}).result_values
    assert {r["taskId"]: (r["status"], r.error and r.error.code) for r in results} == {
        "new": ("Success", None),
        "OLD": ("ClientError", "TaskExists"),
        "a.b": ("ClientError", "InvalidPropertyValue"),
    }
    for bodies in (
        [{"id": str(number), "commandLine": "true"} for number in range(101)],
        [{"id": "long", "commandLine": "x" * 2**20}],
    ):
        with refused(413, "RequestBodyTooLarge"):
            azure.batch.create_task_collection("job", {"value": bodies})


def test_a_part_that_only_looks_like_the_last_tasks_is_checked_again(azure):
    azure.job()
    azure.task("number", "true", constraints={"maxTaskRetryCount": 1})
    with refused(400, "InvalidRequestBody"):
        azure.task("flag", "true", constraints={"maxTaskRetryCount": True})


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({"colour": "red"}, 400, "InvalidRequestBody"),
        ({"constraints": {"maxRetries": 1}}, 400, "InvalidRequestBody"),
        ({"constraints": {"maxWallClockTime": "1h"}}, 400, "InvalidPropertyValue"),
        ({"dependsOn": {"taskIds": ["a"]}}, 400, "TaskDependenciesNotSpecifiedOnJob"),
        ({"exitConditions": {"default": {"jobAction": "none"}}}, 400, "InvalidPropertyValue"),
        ({"multiInstanceSettings": {"numberOfInstances": 2}}, 400, "MissingRequiredProperty"),
        ({"containerSettings": {"imageName": "ubuntu"}}, 501, "NotImplemented"),
    ],
)
def test_refused_tasks(azure, body, status, code):
    azure.job()
    with refused(status, code):
        azure.task("t", "true", **body)


def test_dependencies(azure):
    azure.pool(taskSlotsPerNode=4)
    azure.job(usesTaskDependencies=True)
    azure.task("after-range", "true", dependsOn={"taskIdRanges": [{"start": 1, "end": 2}]})
    azure.task("blocked", "true", dependsOn={"taskIds": ["1", "fails"]})
    azure.task("fails", "false")
    azure.task("1", "true")
    azure.task_in("completed", "fails")
    azure.task_in("completed", "1")
    assert azure.batch.get_task("job", "after-range").state == "active"
    azure.task("02", "exit 4", exitConditions={"default": {"dependencyAction": "satisfy"}})
    azure.task_in("completed", "after-range")
    assert azure.batch.get_task("job", "blocked").state == "active"


def multi(coordination, nodes=3):
    return {"numberOfInstances": nodes, "coordinationCommandLine": shell(coordination)}


def test_a_multi_instance_task_coordinates_everywhere_and_runs_on_the_primary(azure):
    azure.pool(3, interNodeCommunication="Enabled", mountConfiguration=[azure.share_mount()])
    azure.job()
    pids = '"$AZ_BATCH_NODE_MOUNTS_DIR/files/pids"'
    coordination = f"sleep 600 & echo $! >> {pids}; echo $AZ_BATCH_IS_CURRENT_NODE_MASTER"
    application = f"kill -0 $(cat {pids}) && echo $AZ_BATCH_HOST_LIST $AZ_BATCH_MASTER_NODE"
    azure.task("t", application, multiInstanceSettings=multi(coordination))
    task = azure.task_in("completed", "t")
    is_master, hosts, master = azure.output("t").split()
    addresses = {node.id: node.ip_address for node in azure.batch.list_nodes("pool")}

    assert (is_master, master) == ("true", f"{addresses[task.node_info.node_id]}:6000")
    assert sorted(hosts.split(",")) == sorted(addresses.values())
    assert sys.platform != "linux" or len(set(addresses.values())) == 3
    assert [alive(int(pid)) for pid in (azure.folder("file") / "pids").read_text().split()] == [False] * 3
    subtasks = list(azure.batch.list_subtasks("job", "t"))
    assert [(subtask.id, subtask.state) for subtask in subtasks] == [(1, "completed"), (2, "completed")]
    place = subtasks[0].node_info
    log = azure.batch.download_node_file("pool", place.node_id, f"{place.task_root_directory}/stdout.txt")
    assert b"".join(log) == b"false\n"


def test_a_failed_subtask_fails_and_retries_the_whole_task(azure):
    azure.pool(2, interNodeCommunication="Enabled")
    azure.job()
    settings = multi("$AZ_BATCH_IS_CURRENT_NODE_MASTER || exit 5", 2)
    azure.task("t", "echo ran", multiInstanceSettings=settings, constraints={"maxTaskRetryCount": 1})
    info = azure.task_in("completed", "t").execution_info
    assert (info.exit_code, info.retry_count, azure.output("t")) == (5, 1, "")
    assert [subtask.exit_code for subtask in azure.batch.list_subtasks("job", "t")] == [5]


def test_a_multi_instance_task_waits_for_ever_without_inter_node_communication(azure):
    azure.pool(2)
    eventually(lambda: [node.state for node in azure.batch.list_nodes("pool")] == ["idle"] * 2)
    azure.job()
    azure.task("multi", "true", multiInstanceSettings=multi("true", 2))
    azure.task("later", "true")
    azure.task_in("completed", "later")
    assert azure.batch.get_task("job", "multi").state == "active"
