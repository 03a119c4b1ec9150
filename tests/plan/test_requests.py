"""Requests are plain JSON, so here they are held against the SDK's own models."""

import enum
import typing

import pytest
from azure.batch import models

from batchyard.cloud.services.batch import API_VERSION
from batchyard.plan.names import RunId
from batchyard.plan.requests import END_JOB, Requests
from batchyard.plan.run import RunPlan
from batchyard.spec.job import JobSpec
from batchyard.spec.stack import PoolSpec

POOL = PoolSpec.model_validate({"vm_size": "Standard_NC64as_T4_v3", "max_nodes": 2, "slots": 4})
JOBS = [
    {"command": "echo 'USER TEXT'", "deadline": "none", "max_duration": "none", "env": {"A": "USER TEXT"}},
    {"command": "x", "image": "a/b", "nodes": 2, "distribution": "mpi", "gpus": 2, "retries": 1},
    {"command": "x", "sweep": {"space": {"a": ["USER TEXT", "$HOME", 3]}, "parallel": 2}},
    {"steps": {"a": {"command": "x"}, "b": {"command": "y", "after": "a"}}},
]


def requests(spec, **options):
    return Requests(
        RunPlan(RunId("job", "0123abcd", 1), JobSpec.model_validate(spec)), POOL, "runner.pyz", **options
    )


def check(value, kind):
    """Every key is a field of the model, and every value has that field's type."""
    kinds = (
        [k for k in typing.get_args(kind) if k is not type(None)]
        if typing.get_origin(kind) is typing.Union
        else [kind]
    )
    kind = next((k for k in kinds if isinstance(k, enum.EnumMeta)), kinds[0])
    if isinstance(kind, enum.EnumMeta):
        assert value in [member.value for member in kind]
    elif typing.get_origin(kind) is list:
        for item in value:
            check(item, typing.get_args(kind)[0])
    elif isinstance(value, dict):
        built, hints = kind(value), typing.get_type_hints(kind, {**vars(models._models), "_models": models})
        fields = {field._rest_name: name for name, field in kind._attr_to_rest_field.items()}
        for key, item in value.items():
            hint = hints[fields[key]]
            if "timedelta" in str(hint):
                assert getattr(built, fields[key]).total_seconds() > 0
            else:
                check(item, hint)
    else:
        assert type(value) is kind


@pytest.mark.parametrize("spec", JOBS)
def test_requests_match_the_sdks_models_and_hold_no_user_text(spec):
    made = requests(spec)
    check(made.job("id", "pool", "cli"), models.BatchJobCreateOptions)
    check(made.close(), models.BatchJobUpdateOptions)
    check({"value": list(made.tasks())}, models.BatchTaskGroup)
    assert "USER TEXT" not in str([made.job("id", "pool", "cli"), *made.tasks()])


def test_task_folders_do_not_stay_on_the_node_for_batchs_default_week():
    assert {task["constraints"]["retentionTime"] for spec in JOBS for task in requests(spec).tasks()} == {
        "PT1H"
    }


def test_the_check_itself_notices_a_wrong_request():
    for wrong in ({"priorty": 1}, {"priority": "1"}, {"onAllTasksComplete": "terminate"}):
        with pytest.raises((KeyError, AssertionError)):
            check(wrong, models.BatchJobUpdateOptions)


def test_we_speak_the_sdks_api_version_and_the_runners_exit_code():
    from azure.batch._configuration import BatchClientConfiguration

    from batchyard.node import main

    assert BatchClientConfiguration("url", object()).api_version == API_VERSION
    assert main.END_JOB == END_JOB


@pytest.mark.parametrize("parallel", [None, 7, 8, 9, 12])
def test_parallel_limits_a_sweep_whatever_the_pool_holds_today(parallel):
    sweep = {"space": {"a": list(range(12))}, "parallel": parallel}  # the pool has 8 slots
    waits = [task.get("dependsOn") for task in requests({"command": "x", "sweep": sweep}).tasks()]
    free = parallel or 12
    assert waits == [None] * free + [{"taskIds": [f"trial-{n}"]} for n in range(12 - free)]


def test_a_job_always_has_a_limit_while_it_is_open_and_never_outlasts_its_stack():
    endless = {"command": "x", "deadline": "none"}
    assert requests(endless).job("id", "pool", "cli")["constraints"] == {"maxWallClockTime": "PT604800S"}
    assert requests(endless).close()["constraints"]["maxWallClockTime"].startswith("P10675199D")
    assert requests(endless, time_left=60).job("id", "pool", "cli")["constraints"] == {
        "maxWallClockTime": "PT60S"
    }
    assert "constraints" not in requests(endless, time_left=60).close()
