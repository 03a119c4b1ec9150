"""Names in Azure. Each is stored in users' state: changing one replaces their resources."""

import hashlib
import json
import re
import unicodedata
import uuid
from dataclasses import dataclass
from typing import Any, Self

_RUN_ID = re.compile(r"([A-Za-z0-9][A-Za-z0-9_-]*)-([0-9a-f]{8})-([1-9]\d*)")


canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: Any, length: int) -> str:
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:length]


def slug(text: str, length: int, separator: str = "-") -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return separator.join(re.findall(r"[a-z0-9]+", plain))[:length].rstrip("-")


@dataclass(frozen=True)
class StackNames:
    """Readable names that end in a hash of everything that tells one environment from another."""

    subscription: str
    organization: str
    project: str
    stack: str
    environment: str
    team: str
    location: str
    kept_group: str | None = None
    kept_account: str | None = None
    """The names that the environment was deployed with. They outlast a new name for the stack."""

    @property
    def _hash(self) -> str:
        if kept := self.kept_account or self.kept_group:
            return kept[-10:]
        parts = [self.subscription.lower(), self.organization, self.project, self.stack, self.environment]
        return digest([*parts, self.team, self.location], 10)

    @property
    def _label(self) -> str:
        if self.kept_group:
            return self.kept_group.removeprefix("batchyard-")[:-10]
        return self.stack if self.stack.startswith(self.team) else f"{self.team}-{self.stack}"

    @property
    def resource_group(self) -> str:
        return self.kept_group or "-".join(filter(None, ["batchyard", slug(self._label, 50), self._hash]))

    @property
    def account(self) -> str:
        """The name of both the storage account and the Batch account: 3 to 24 lower-case letters and digits."""
        return self.kept_account or f"by{slug(self._label, 12, '')}{self._hash}"

    @property
    def group_id(self) -> str:
        return f"/subscriptions/{self.subscription.lower()}/resourceGroups/{self.resource_group}"

    @property
    def prefix(self) -> str:
        """The start of every pool's and Batch job's id, which lets several stacks share a Batch account."""
        return self._hash[:8]


def role_assignment_name(scope: str, principal: str, role: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{scope}|{principal}|{role}".lower()))


@dataclass(frozen=True)
class RunId:
    job: str
    definition_hash: str
    generation: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _RUN_ID.fullmatch(text)
        return cls(match[1], match[2], int(match[3])) if match else None

    def __str__(self) -> str:
        return f"{self.job}-{self.definition_hash}-{self.generation}"

    @property
    def folder(self) -> str:
        """The run's folder on the runs share."""
        return f"{self.job}/{self}"
