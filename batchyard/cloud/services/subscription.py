"""Find the subscription that azure-native would deploy to."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchyard.errors import BatchyardError
from batchyard.spec.stack_ids import GUID

_KEY = "azure-native:subscriptionId"
_VALUES = ("ARM_CLIENT_CERTIFICATE_PATH", "ARM_CLIENT_SECRET")
_SWITCHES = ("ARM_USE_DEFAULT_AZURE_CREDENTIAL", "ARM_USE_OIDC", "ARM_USE_MSI")
_PATIENCE = 60


class HiddenSubscription(BatchyardError):
    """The subscription is a Pulumi secret, which only Pulumi can read."""


@dataclass(frozen=True)
class Subscription:
    id: str
    tenant: str
    source: str
    """Where the id came from, in words."""


def find_subscription(config: Mapping[str, Any], env: Mapping[str, str] = os.environ) -> Subscription:
    """By the stack's config, then ARM_SUBSCRIPTION_ID, then the Azure CLI's default."""
    source = _KEY if config.get(_KEY) else "ARM_SUBSCRIPTION_ID"
    given = config.get(_KEY) or env.get("ARM_SUBSCRIPTION_ID")
    if isinstance(given, dict):
        raise HiddenSubscription(f"{_KEY} is encrypted, so it cannot be read here.")
    if given and not re.fullmatch(GUID, str(given)):
        raise BatchyardError(f"{source} is not a subscription id. `az account show --query id` prints one.")
    if any(env.get(name) for name in _VALUES) or any(env.get(name) == "true" for name in _SWITCHES):
        if not given:
            raise BatchyardError(
                "the ARM_* variables hold a credential but no ARM_SUBSCRIPTION_ID. Set it too."
            )
        tenant = config.get("azure-native:tenantId")
        tenant = tenant if isinstance(tenant, str) else env.get("ARM_TENANT_ID", "")
        return Subscription(given.lower(), tenant, source)
    account = _cli_account(given, env)
    return Subscription(
        account["id"].lower(), account["tenantId"], source if given else "the Azure CLI's default"
    )


def _cli_account(subscription: str | None, env: Mapping[str, str]) -> dict[str, Any]:
    """The Azure CLI answers this from its own files, with no request."""
    if (az := shutil.which("az", path=env.get("PATH"))) is None:
        raise BatchyardError("the Azure CLI is not installed, and the ARM_* variables hold no credential.")
    command = [
        az,
        "account",
        "show",
        "--output",
        "json",
        *(["--subscription", subscription] if subscription else []),
    ]
    try:
        done = subprocess.run(
            command,
            env=env,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            stdin=subprocess.DEVNULL,
            timeout=_PATIENCE,
        )
    except subprocess.TimeoutExpired:
        raise BatchyardError(f"`az account show` did not answer in {_PATIENCE}s.") from None
    if done.returncode != 0:
        raise BatchyardError(f"the Azure CLI says: {' '.join(done.stderr.split()).removeprefix('ERROR: ')}")
    return json.loads(done.stdout)
