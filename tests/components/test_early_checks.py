"""What `TrainingEnvironment` checks before it declares anything."""

from pathlib import Path

import grpc
import pytest
from batchyard.components import state
from batchyard.components.deployed import Deployed
from batchyard.components.run_checks import run_refusals
from harness import CPU
from pulumi.runtime.proto.resource_pb2_grpc import ResourceMonitorStub

from batchyard.api.project.validation import check_environment
from batchyard.errors import InputError, Problem
from batchyard.plan.definition import definition_of, labels_of
from batchyard.spec.document import Document
from batchyard.spec.job import JobSpec
from batchyard.spec.job_file import JobFile
from batchyard.spec.project import Project
from batchyard.spec.stack import StackSpec
from batchyard.spec.stack_file import StackFile

SETTINGS = {"target": "local", "pools": {"cpu": CPU}, "volumes": {"scratch": {"type": "share"}}}


def job(name, **keys):
    spec = JobSpec.model_validate({"command": "true", "on_change": "restart"} | keys)
    return JobFile(name, spec, Path(), lambda _, message: Problem(message))


@pytest.mark.parametrize(
    ("deployed_code", "refused"),
    [
        ({}, True),
        ({"prepare": "old"}, True),
        ({"prepare": "old", "train": "old"}, True),
        ({"prepare": "new"}, False),
        ({"prepare": "new", "train": "old"}, False),
        ({"prepare": "old", "train": "new"}, False),
        ({"prepare": "new", "train": "new"}, False),
    ],
)
def test_linked_jobs_are_refused_only_when_both_would_start(deployed_code, refused):
    jobs = {"prepare": job("prepare"), "train": job("train", inputs={"data": {"run": "prepare"}})}
    outputs = {
        name: {"definition": definition_of(jobs[name].spec, code), "labels": labels_of(jobs[name].spec)}
        for name, code in deployed_code.items()
    }
    spec, hashes = StackSpec.model_validate(SETTINGS), dict.fromkeys(jobs, "new")
    reasons = run_refusals(Deployed(jobs=outputs), spec, list(jobs.values()), hashes, None)
    assert ["'train' reads the outputs of 'prepare'" in reason for reason in reasons] == [True] * refused


@pytest.mark.parametrize(
    ("settings", "jobs", "expected"),
    [
        ({"volumes": {}}, [], "batchyard:pools.cpu.mounts.0: the stack has no volume 'scratch'"),
        ({"tags": {"team": "x"}}, [], "Batchyard sets this tag itself"),
        ({"overrides": {"absent": {}}}, [job("a")], "there is no such job"),
        ({"target": "azure"}, [], "batchyard:location: is required"),
        ({"target": "azure"}, [], "Batchyard signs in to Azure's public cloud only"),
        ({}, [job("a"), job("a")], "'a' is given twice"),
        ({}, [job("a-b"), job("A_B")], "differ only in case or punctuation"),
        ({}, [job("a", pool="gpu")], "the stack has no pool 'gpu'"),
        ({}, [job("a", command="echo ${{ params.absent }}")], "absent"),
    ],
)
def test_settings_built_in_a_program_are_checked_like_a_file(tmp_path, settings, jobs, expected):
    file = StackFile("dev", Document(""), {"azure-native:environment": "china"})
    with pytest.raises(InputError, match=expected):
        check_environment(Project(tmp_path), file, StackSpec.model_validate(SETTINGS | settings), jobs)


def test_state_that_cannot_be_read_is_not_taken_for_an_empty_stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with grpc.insecure_channel("unix:no-engine-here") as channel:
        monkeypatch.setattr(state, "get_monitor", lambda: ResourceMonitorStub(channel))
        monkeypatch.setattr("pulumi.runtime.get_root_resource", lambda: channel)
        with pytest.raises(InputError, match="cannot read the stack's state"):
            state.StackState.read()
