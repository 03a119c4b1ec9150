"""Read Batch's replies. The service's letter case varies, so nothing here depends on it."""

from datetime import datetime
from typing import Any

Json = dict[str, Any]

ENDED = ("terminating", "completed", "deleting")


def state_of(item: Json) -> str:
    return item.get("state", "").lower()


def metadata_of(job: Json) -> dict[str, str]:
    return {item["name"]: item["value"] for item in job.get("metadata", [])}


def time_of(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def is_closed(job: Json) -> bool:
    """Whether the job has all of its tasks, and will end with the last."""
    return job.get("onAllTasksComplete", "").lower() == "terminatejob"
