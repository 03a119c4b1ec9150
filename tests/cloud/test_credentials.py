"""Which credential is chosen. No test here asks Entra ID for a token."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from batchyard import BatchyardError
from batchyard.cloud.services.credentials import SharedTokens, azure_credential, oidc_assertion

TENANT = "11111111-1111-1111-1111-111111111111"


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ({}, "AzureCliCredential"),
        ({"ARM_CLIENT_ID": "app", "ARM_CLIENT_SECRET": "s"}, "ClientSecretCredential"),
        ({"ARM_CLIENT_ID": "app", "ARM_USE_OIDC": "true"}, "ClientAssertionCredential"),
        ({"ARM_CLIENT_ID": "app", "ARM_USE_OIDC": "false"}, "AzureCliCredential"),
    ],
)
def test_the_arm_variables_choose_the_credential(env, kind):
    assert type(azure_credential(TENANT, env)).__name__ == kind


def test_half_a_credential_is_explained():
    with pytest.raises(BatchyardError, match="no ARM_CLIENT_ID"):
        azure_credential(TENANT, {"ARM_CLIENT_SECRET": "s"})
    with pytest.raises(BatchyardError, match="id-token: write"):
        oidc_assertion({})


def test_the_azure_cli_is_asked_once_for_the_stacks_tenant(tmp_path, monkeypatch):
    token = json.dumps({"accessToken": "from-az", "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho \"$@\" >> {tmp_path}/calls\necho '{token}'\n")
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    tokens = SharedTokens(azure_credential(TENANT, {}))
    assert {tokens.get_token("https://batch.core.windows.net//.default").token for _ in range(3)} == {
        "from-az"
    }
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert "https://batch.core.windows.net/" in call
    assert TENANT in call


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
