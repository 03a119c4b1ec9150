"""What `doctor` and `selftest` report. The fields are those of their `--json`."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """The check could not be made."""


@dataclass(frozen=True)
class Check:
    name: str
    state: Verdict
    detail: str
    remedy: str | None = None
