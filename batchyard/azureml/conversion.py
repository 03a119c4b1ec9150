"""The result of an import: the job, its pool and volumes, and the messages for the user."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from batchyard.errors import Problem

CODE_FOLDER = "src"
DATA_FOLDER = "data"


@dataclass
class Findings:
    edits: list[Problem] = field(default_factory=list)
    """Until these are made, the result does not mean what the original did."""
    notes: list[Problem] = field(default_factory=list)
    """Choices and differences that need no edit."""


@dataclass
class Conversion:
    findings: Findings
    folder: Path | None = None
    """Where the job goes. A compute cluster has none."""
    project: Path | None = None
    """The project that holds that folder, if any."""
    job: dict[str, Any] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)
    code: dict[str, Path] = field(default_factory=dict)
    """Files to copy, by their path below CODE_FOLDER."""
    data: dict[str, Path] = field(default_factory=dict)
    """Files to copy, by their path below DATA_FOLDER."""
    pools: dict[str, dict[str, Any]] = field(default_factory=dict)
    volumes: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def stack(self) -> dict[str, Any]:
        """What belongs under `config:` in a stack file."""
        jobs = [self.folder.name] if self.folder else []
        parts = {"volumes": self.volumes, "pools": self.pools, "jobs": jobs}
        return {f"batchyard:{key}": value for key, value in parts.items() if value}

    def in_project(self, name: str) -> str:
        """The path of something in the job's folder, as a stack file names it."""
        assert self.folder
        path = self.folder / name
        return str(path.relative_to(self.project) if self.project else path)


def as_name(text: str, fallback: str) -> str:
    """The nearest name that a job or a pool can have."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:40].rstrip("-_") or fallback
