"""Which credential is chosen. No test here asks Entra ID for a token."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from azure.core.exceptions import ClientAuthenticationError

from batchyard import BatchyardError
from batchyard.cloud.services.credentials import SharedTokens, azure_credential, oidc_assertion
from batchyard.cloud.services.sign_in_settings import settings_only_in_config
from batchyard.cloud.services.whoami import is_person

BATCH = "https://batch.core.windows.net//.default"
APP = {"ARM_CLIENT_ID": "app"}
TENANT = "11111111-1111-1111-1111-111111111111"


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ({}, "AzureCli"),
        (APP | {"ARM_USE_MSI": "true"}, "ManagedIdentityCredential"),
        (APP | {"ARM_USE_MSI": "true", "ARM_USE_OIDC": "true"}, "ClientAssertionCredential"),
        (APP | {"ARM_USE_OIDC": "true", "ARM_CLIENT_SECRET": "s"}, "ClientSecretCredential"),
        (APP | {"ARM_CLIENT_SECRET": "s", "ARM_CLIENT_CERTIFICATE_PATH": "p"}, "CertificateCredential"),
        (
            APP | {"ARM_CLIENT_CERTIFICATE_PATH": "p", "ARM_USE_DEFAULT_AZURE_CREDENTIAL": "true"},
            "DefaultAzureCredential",
        ),
        (APP | {"ARM_USE_OIDC": "false"}, "AzureCli"),
        (
            APP | {"ARM_USE_OIDC": "1", "ARM_USE_MSI": "True", "ARM_USE_DEFAULT_AZURE_CREDENTIAL": "TRUE"},
            "AzureCli",
        ),
    ],
)
def test_the_arm_variables_choose_the_credential(monkeypatch, env, kind):
    # Empty classes replace those that would read a file or this machine's own identity.
    for name in ("DefaultAzureCredential", "ManagedIdentityCredential", "CertificateCredential"):
        monkeypatch.setattr(f"azure.identity.{name}", type(name, (), {"__init__": lambda *_, **__: None}))
    assert type(azure_credential(TENANT, env)).__name__ == kind


@pytest.mark.parametrize(
    ("setting", "value", "env", "refused"),
    [
        ("useOidc", True, {"ARM_USE_OIDC": "true"}, False),
        ("useOidc", "true", {"ARM_USE_OIDC": "1"}, True),
        ("useMsi", "false", {}, False),
        ("useMsi", False, {"ARM_USE_MSI": "true"}, True),
        ("clientId", "APP", APP, False),
        ("clientId", "another", APP, True),
        ("clientId", {"secure": "x"}, APP, False),
        ("clientSecret", {"secure": "x"}, {}, True),
    ],
)
def test_stack_config_must_not_sign_pulumi_in_as_somebody_else(setting, value, env, refused):
    assert bool(settings_only_in_config({f"azure-native:{setting}": value}, env)) == refused


def token_with(**claims):
    return f"header.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


@pytest.mark.parametrize(
    ("token", "person"),
    [
        (token_with(idtyp="user", appid="cloud-shell"), True),
        (token_with(scp="user_impersonation"), True),
        (token_with(idtyp="app", scp="any"), False),
        (token_with(appid="ci"), False),
        ("opaque", False),
    ],
)
def test_a_tokens_claims_tell_a_person_from_an_application(token, person):
    assert is_person(token) == person


def test_half_a_credential_is_explained():
    with pytest.raises(BatchyardError, match="no ARM_CLIENT_ID"):
        azure_credential(TENANT, {"ARM_CLIENT_SECRET": "s"})
    with pytest.raises(BatchyardError, match="id-token: write"):
        oidc_assertion({})


@pytest.fixture
def az(tmp_path, monkeypatch):
    """Install an `az` that gives a token of one tenant without `--tenant` and of another with it. None refuses."""

    def answer(tenant, refusal):
        reply = {"accessToken": token_with(tid=tenant), "expires_on": int(time.time()) + 3600}
        return f"echo '{json.dumps(reply)}'" if tenant else f"echo {refusal} >&2; exit 1"

    def install(*, plain, named):
        cases = f"*--tenant*) {answer(named, 'no tenant here')};; *) {answer(plain, 'sign-in expired')};;"
        (tmp_path / "az").write_text(f'#!/bin/sh\necho "$@" >> "$0.calls"\ncase "$*" in {cases} esac\n')
        (tmp_path / "az").chmod(0o755)
        return tmp_path / "az.calls"

    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    return install


@pytest.mark.parametrize("env", [{}, {"ARM_SUBSCRIPTION_ID": "ours"}])
def test_cloud_shell_is_asked_once_and_for_no_tenant(az, env):
    calls = az(plain=TENANT, named=None)
    tokens = SharedTokens(azure_credential(TENANT, env))
    assert {tokens.get_token(BATCH, tenant_id=TENANT).token for _ in range(3)} == {token_with(tid=TENANT)}
    (call,) = calls.read_text().splitlines()
    assert "https://batch.core.windows.net/" in call
    assert ("--subscription ours" in call) == bool(env)


@pytest.mark.parametrize("plain", ["another-tenant", None])
def test_the_stacks_tenant_is_named_when_the_default_account_will_not_do(az, plain):
    calls = az(plain=plain, named=TENANT)
    assert azure_credential(TENANT, {}).get_token(BATCH).token == token_with(tid=TENANT)
    assert calls.read_text().endswith(f"--tenant {TENANT}\n")


def test_when_both_fail_the_accounts_own_error_is_shown(az):
    az(plain=None, named=None)
    with pytest.raises(ClientAuthenticationError, match="sign-in expired"):
        azure_credential(TENANT, {}).get_token(BATCH)


def test_githubs_assertion_is_fetched_afresh_each_time(monkeypatch):
    asked = []

    class GitHub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"value": f"jwt-{len(asked)}"}).encode())

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/token?v=2"
        env = {"ACTIONS_ID_TOKEN_REQUEST_URL": url, "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "bearer"}
        assert [oidc_assertion(env), oidc_assertion(env)] == ["jwt-1", "jwt-2"]
        server.shutdown()
    assert asked[0] == ("/token?v=2&audience=api%3A%2F%2FAzureADTokenExchange", "Bearer bearer")
