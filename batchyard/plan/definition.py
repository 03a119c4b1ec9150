"""A job's definition: what the user wrote that affects the result. A job runs once for each."""

import json
from collections.abc import Mapping
from typing import Any

from batchyard.plan.names import canonical_json, digest
from batchyard.spec.job import JobSpec
from batchyard.spec.lenient import read_leniently

_LABELS = {"experiment", "tags", "priority", "on_change"}


def definition_of(job: JobSpec, code_hash: str | None) -> str:
    """One canonical string, because the Pulumi engine would turn 3 into 3.0 and drop nulls.

    Keys at their default are left out, so a new key in a later release reruns nothing. Code in a folder counts
    by its hash; code in git, by what the user wrote, so that a moved branch reruns nothing.
    """
    keys = job.model_dump(
        mode="json", exclude_defaults=True, exclude=_LABELS | (set() if job.code.git else {"code"})
    )
    return canonical_json({"code": None if job.code.git else code_hash, "job": keys})


def labels_of(job: JobSpec) -> str:
    """The keys that can change without a new run."""
    return canonical_json(job.model_dump(mode="json", include=_LABELS))


def definition_hash(definition: str) -> str:
    return digest(definition, 8)


def job_from(definition: str, labels: str) -> JobSpec:
    keys: dict[str, Any] = json.loads(definition)["job"] | json.loads(labels)
    return JobSpec.model_validate(keys)


def stored_job(definition: Mapping[str, Any]) -> JobSpec:
    """The job in a run's record. What only a later release understands is left at its default."""
    return read_leniently(JobSpec, definition)
