"""Judge this machine, the stack's state and the sign-in."""

import re
from datetime import UTC, datetime, timedelta

from batchyard.api.checks import Check, Verdict
from batchyard.api.doctor.facts import NOT_ASKED, Caller, Machine, Unanswered
from batchyard.api.doctor.layout import Recorded
from batchyard.cloud.services.batch_json import Json
from batchyard.cloud.services.subscription import Subscription
from batchyard.spec.fields import format_duration
from batchyard.spec.stack import StackSpec

_OLDEST_PULUMI = (3, 125)
_INSTALL = "Install it as https://www.pulumi.com/docs/install/ describes, and put it on PATH."
_SIGN_IN = "Run `az login`, or set ARM_CLIENT_ID, ARM_TENANT_ID, ARM_SUBSCRIPTION_ID and a credential."


def pulumi_cli(machine: Machine, local: bool) -> Check:
    name, version = "pulumi", machine.version
    if version is None and local:
        return Check(
            name, Verdict.WARNING, "The Pulumi CLI is not installed.", "`batchyard demo` installs it."
        )
    if version is None:
        return Check(name, Verdict.FAILED, "The Pulumi CLI is not installed.", _INSTALL)
    if isinstance(version, Unanswered):
        return Check(name, Verdict.FAILED, version.reason, _INSTALL)
    if not (found := re.match(r"v?(\d+)\.(\d+)", version)):
        return Check(name, Verdict.UNKNOWN, f"`pulumi version` printed {version!r}, which is no version.")
    if (int(found[1]), int(found[2])) < _OLDEST_PULUMI:
        oldest = ".".join(map(str, _OLDEST_PULUMI))
        return Check(name, Verdict.FAILED, f"The Pulumi CLI is {version}, and {oldest} is needed.", _INSTALL)
    return Check(name, Verdict.OK, f"The Pulumi CLI is {version}.")


def pulumi_login(machine: Machine, local: bool) -> Check:
    name, login = "pulumi login", machine.login
    if local and machine.local_shell:
        return Check(name, Verdict.OK, "Pulumi uses the project's local backend.")
    if local:
        detail = "Plain `pulumi` does not use the local backend in this shell."
        return Check(
            name, Verdict.WARNING, detail, 'Run `batchyard demo`, or `eval "$(batchyard local env)"`.'
        )
    if machine.local_shell:
        detail = "This shell points Pulumi at the local cloud."
        return Check(name, Verdict.FAILED, detail, 'Run `eval "$(batchyard local env --unset)"`.')
    if login is NOT_ASKED:
        return NOT_ASKED.check(name)
    if isinstance(login, Unanswered):
        return Check(name, Verdict.FAILED, login.reason, "Run `pulumi login`, or `pulumi login --local`.")
    # The rest of a backend's URL can hold a password.
    backend = re.sub(
        r"//[^/]*@|\?.*", lambda part: "//" * part[0].startswith("//"), login.get("url", "its backend")
    )
    return Check(name, Verdict.OK, f"Logged in to {backend} as {login.get('user')}.")


def deployment(recorded: Recorded | Unanswered, spec: StackSpec, subscription: str | None) -> Check:
    """`subscription` is the one that `up` would use, if that is known."""
    name = "deployment"
    if isinstance(recorded, Unanswered):
        return recorded.check(name)
    moves = recorded.moves(spec, subscription or "")
    if (deployed := moves.pop("subscription", None)) and subscription:
        return Check(
            name,
            Verdict.FAILED,
            f"The stack is deployed in the subscription {deployed}, not in {subscription}.",
            f"Run `az account set --subscription {deployed}`, and check ARM_SUBSCRIPTION_ID and "
            "azure-native:subscriptionId.",
        )
    for key, before in sorted(moves.items(), key=lambda move: move[0] in spec.discard):
        allowed = key in spec.discard and key not in recorded.facts.get("protected", [])
        detail = f"batchyard:{key} was '{before}'. Changing it deletes the storage account, with every volume and run."
        return Check(
            name, Verdict.WARNING if allowed else Verdict.FAILED, detail, f"Set `batchyard:{key}: {before}`."
        )
    if recorded.interrupted:
        remedy = "See 'Interrupted commands' in docs/troubleshooting.md."
        return Check(name, Verdict.WARNING, "A `pulumi up` is running, or was killed.", remedy)
    if recorded.facts and not recorded.complete:
        return Check(name, Verdict.WARNING, "The stack is partly deployed.", "Run `pulumi up`.")
    return Check(name, Verdict.OK, f"The stack is {'deployed' if recorded.complete else 'not deployed yet'}.")


def expiry(recorded: Recorded | Unanswered, spec: StackSpec, now: datetime) -> Check:
    name, end = "expiry", spec.expires
    if end is None:
        return Check(name, Verdict.OK, "The stack does not expire.")
    if isinstance(end, int):
        if isinstance(recorded, Unanswered):
            return recorded.check(name)
        if recorded.stamped_at is None:
            return Check(
                name, Verdict.OK, f"The stack expires {format_duration(end)} after its first `pulumi up`."
            )
        end = recorded.stamped_at + timedelta(seconds=end)
    when = f"{end.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    if end > now:
        return Check(name, Verdict.OK, f"The stack expires at {when}.")
    state = Verdict.FAILED if spec.jobs else Verdict.WARNING
    return Check(name, state, f"The stack expired at {when}, and runs nothing.", "Move batchyard:expires on.")


def signed_in(caller: Caller | Unanswered, reply: Json | Unanswered) -> Check:
    """`reply` is Azure's description of the subscription, which is the first use of the token."""
    name = "sign-in"
    if isinstance(caller, Unanswered):
        return caller.check(name) if caller.remedy else Check(name, Verdict.FAILED, caller.reason, _SIGN_IN)
    if isinstance(reply, Unanswered) and reply.status == 401:
        return Check(name, Verdict.FAILED, reply.reason, _SIGN_IN)
    object_id = f" (object id {caller.object_id})" if caller.object_id else ""
    return Check(name, Verdict.OK, f"Signed in as {caller.name}{object_id}.")


def subscription(chosen: Subscription | None, reply: Json | Unanswered) -> Check:
    name = "subscription"
    if chosen is None or (isinstance(reply, Unanswered) and reply.status == 401):
        return NOT_ASKED.check(name)
    which = f"{chosen.id}, from {chosen.source}"
    choose = (
        "`az account list --output table` lists yours, and `az account set --subscription ID` chooses one."
    )
    if isinstance(reply, Unanswered):
        if reply.status == 404:
            return Check(name, Verdict.FAILED, f"{which}. {reply.reason}", choose)
        return Check(name, Verdict.UNKNOWN, f"{which}. {reply.reason}")
    state = reply.get("state")
    detail = f"{reply.get('displayName')} ({which}) is {state}."
    if state == "Enabled":
        return Check(name, Verdict.OK, detail)
    if state is None:
        return Check(name, Verdict.UNKNOWN, f"{which}. Azure did not give its state.")
    remedy = f"Pay or reactivate it in the portal, under Subscriptions, or use another: {choose}"
    return Check(name, Verdict.WARNING if state == "PastDue" else Verdict.FAILED, detail, remedy)


def people(spec: StackSpec, caller: Caller | Unanswered) -> Check:
    name = "deployers"
    everyone = {f"deployers.{key}": who for key, who in spec.deployers.items()}
    everyone |= {f"members.{key}": who for key, who in spec.members.items()}
    if spec.target == "azure" and (fake := [key for key, who in everyone.items() if who.is_placeholder]):
        remedy = (
            "Put in object ids: `az ad user show`, `az ad group show` or `az ad sp show`, with `--query id`."
        )
        return Check(name, Verdict.FAILED, f"These ids are placeholders: {', '.join(fake)}.", remedy)
    if not spec.deployers:
        return Check(name, Verdict.OK, "Whoever runs `pulumi up` gets the data roles.")
    if isinstance(caller, Unanswered) or caller.object_id is None:
        return Check(
            name, Verdict.UNKNOWN, "Your object id is not known, so it was not looked for in the deployers."
        )
    if caller.object_id.lower() in (who.id for who in spec.deployers.values()):
        return Check(name, Verdict.OK, "You are one of the deployers.")
    if groups := [who.id for who in spec.deployers.values() if who.type == "group"]:
        remedy = f"`az ad group member check --group {groups[0]} --member-id {caller.object_id}` tells."
        return Check(
            name, Verdict.UNKNOWN, "You are a deployer only if you are in one of their groups.", remedy
        )
    detail = "You are not a deployer, so `pulumi up` fails unless you have the data roles some other way."
    return Check(name, Verdict.WARNING, detail, f"Add the id {caller.object_id} to batchyard:deployers.")
