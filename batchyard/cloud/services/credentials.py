"""Sign in to Azure as the azure-native provider does: by the ARM_* variables, or else `az login`."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
from azure.core.credentials import AccessToken, TokenCredential
from azure.core.exceptions import ClientAuthenticationError

from batchyard.cloud.services.whoami import claims_in
from batchyard.errors import BatchyardError


def azure_credential(tenant: str, env: Mapping[str, str] = os.environ) -> TokenCredential:
    """Choose one credential from the environment variables, without a request. `tenant` is the stack's.

    The order is azure-native's. With any other, Pulumi and Batchyard could sign in as different principals.
    """
    from azure import identity  # slow to import, and local stacks never need it

    tenant = env.get("ARM_TENANT_ID") or tenant
    if _is_on(env, "ARM_USE_DEFAULT_AZURE_CREDENTIAL"):
        return identity.DefaultAzureCredential()
    if certificate := env.get("ARM_CLIENT_CERTIFICATE_PATH"):
        password = env.get("ARM_CLIENT_CERTIFICATE_PASSWORD") or None
        return identity.CertificateCredential(tenant, _client_id(env), certificate, password=password)
    if secret := env.get("ARM_CLIENT_SECRET"):
        return identity.ClientSecretCredential(tenant, _client_id(env), secret)
    if _is_on(env, "ARM_USE_OIDC"):
        return identity.ClientAssertionCredential(tenant, _client_id(env), lambda: oidc_assertion(env))
    if _is_on(env, "ARM_USE_MSI"):
        return identity.ManagedIdentityCredential(client_id=env.get("ARM_CLIENT_ID") or None)
    return AzureCli(tenant, env.get("ARM_SUBSCRIPTION_ID") or None)


class AzureCli:
    """The account of `az login` that azure-native uses: that of `subscription`, or else the default one.

    The tenant is named only if that account gives no token for it, because `az` refuses `--tenant` in Cloud Shell
    and after `az login --identity`.
    """

    def __init__(self, tenant: str, subscription: str | None) -> None:
        from azure.identity import AzureCliCredential

        self._tenant = tenant
        self._account = AzureCliCredential(subscription=subscription, process_timeout=60)
        self._in_tenant = AzureCliCredential(tenant_id=tenant, process_timeout=60)

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        options.pop(
            "tenant_id", None
        )  # Storage's client passes one after a 401, and it would become `--tenant`.
        try:
            token = self._account.get_token(*scopes, **options)
        except ClientAuthenticationError:
            if self._tenant:
                with suppress(ClientAuthenticationError):
                    return self._in_tenant.get_token(*scopes, **options)
            raise
        if self._tenant and claims_in(token.token).get("tid", self._tenant).lower() != self._tenant.lower():
            return self._in_tenant.get_token(*scopes, **options)
        return token


def oidc_assertion(env: Mapping[str, str]) -> str:
    """The OIDC assertion. It is fetched for each token, because GitHub's expires within minutes."""
    if token := env.get("ARM_OIDC_TOKEN"):
        return token
    if path := env.get("ARM_OIDC_TOKEN_FILE_PATH"):
        return Path(path).read_text(encoding="utf-8").strip()
    url = env.get("ACTIONS_ID_TOKEN_REQUEST_URL") or env.get("ARM_OIDC_REQUEST_URL")
    bearer = env.get("ACTIONS_ID_TOKEN_REQUEST_TOKEN") or env.get("ARM_OIDC_REQUEST_TOKEN")
    if not (url and bearer):
        raise BatchyardError(
            "ARM_USE_OIDC is set, but there is no token. Set ARM_OIDC_TOKEN or ARM_OIDC_TOKEN_FILE_PATH; "
            "in GitHub Actions, grant the permission `id-token: write`."
        )
    audience = {"audience": env.get("ARM_OIDC_AUDIENCE") or "api://AzureADTokenExchange"}
    reply = requests.get(url, params=audience, headers={"Authorization": f"Bearer {bearer}"}, timeout=30)
    reply.raise_for_status()
    return reply.json()["value"]


class FixedToken:
    def __init__(self, token: str) -> None:
        self._token = token

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return AccessToken(self._token, int(time.time()) + 3600)


class SharedTokens:
    """One token per scope for all clients and threads. Each call to the Azure CLI takes about a second."""

    def __init__(self, credential: TokenCredential) -> None:
        self._credential = credential
        self._tokens: dict[tuple[str, ...], AccessToken] = {}
        self._lock = threading.Lock()

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        with self._lock:
            token = self._tokens.get(scopes)
            if token is None or token.expires_on - time.time() < 300 or options.get("claims"):
                token = self._tokens[scopes] = self._credential.get_token(*scopes, **options)
            return token


def _client_id(env: Mapping[str, str]) -> str:
    if not env.get("ARM_CLIENT_ID"):
        raise BatchyardError("the ARM_* variables hold a credential but no ARM_CLIENT_ID. Set it too.")
    return env["ARM_CLIENT_ID"]


def _is_on(env: Mapping[str, str], name: str) -> bool:
    """azure-native takes only this spelling, so `1` and `True` are off."""
    return env.get(name) == "true"
