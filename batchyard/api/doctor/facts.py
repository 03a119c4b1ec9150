"""What `doctor` has found out. Azure's answers are kept as they came."""

from dataclasses import dataclass, field
from datetime import datetime

from batchyard.api.checks import Check, Verdict
from batchyard.api.doctor.layout import Layout
from batchyard.cloud.services.batch_json import Json


@dataclass(frozen=True)
class Unanswered:
    """A question that got no answer, or an error."""

    reason: str
    status: int | None = None
    code: str = ""
    remedy: str | None = None
    """Set if the fault only keeps the question from being asked, and says how to make that possible."""

    def check(self, name: str) -> Check:
        return Check(name, Verdict.UNKNOWN, self.reason, self.remedy)


NOT_ASKED = Unanswered("Not checked, because of a check above.")


@dataclass(frozen=True)
class Machine:
    """This machine's Pulumi."""

    version: str | Unanswered | None
    """None if it is not installed."""
    login: Json | Unanswered = NOT_ASKED
    """What `pulumi whoami` says."""
    local_shell: bool = False
    """Whether this shell is pointed at the local cloud."""
    state: Json | Unanswered | None = NOT_ASKED
    """None if Pulumi has no such stack."""
    organization: str = "organization"


@dataclass(frozen=True)
class Caller:
    name: str
    object_id: str | None


@dataclass(frozen=True)
class Facts:
    layout: Layout
    now: datetime
    providers: dict[str, Json | Unanswered] = field(default_factory=dict)
    permissions: dict[str, list[Json] | Unanswered] = field(default_factory=dict)
    """The caller's, by scope."""
    resources: dict[str, Json | Unanswered] = field(default_factory=dict)
    """The stack's resource group and Batch account, and what it takes as existing, by id."""
    account_quota: Json | Unanswered = NOT_ASKED
    accounts: list[Json] | Unanswered = NOT_ASKED
    names: dict[str, Json | Unanswered] = field(default_factory=dict)
    """Whether the name is free, for each kind of account that `up` has yet to make."""
    sizes: list[Json] | Unanswered = NOT_ASKED
    pools: list[Json] | Unanswered = NOT_ASKED
    images: list[Json] | Unanswered = NOT_ASKED
    batch_access: Unanswered | None = NOT_ASKED
    """None if the caller may list the account's jobs."""

    @property
    def account(self) -> Json | Unanswered:
        found = self.resources.get(self.layout.account_id, NOT_ASKED)
        if is_absent(found) and self.layout.makes_account:
            return Unanswered("The Batch account does not exist yet. Run this again after `pulumi up`.", 404)
        return found


def is_absent(answer: object) -> bool:
    """Whether Azure said that there is no such resource."""
    return isinstance(answer, Unanswered) and answer.status == 404
