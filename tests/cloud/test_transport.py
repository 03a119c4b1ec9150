"""Certificates, proxies and .netrc, as the SDKs' transport treats them."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from azure.core.exceptions import AzureError
from azure.core.rest import HttpRequest

from batchyard.cloud.services.transport import new_transport
from batchyard.local.tls import ensure_certificates


class Empty(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)  # HTTP/1.0, so each request is a new connection
        self.send_header("Got", self.headers.get("Authorization", ""))
        self.end_headers()

    def do_CONNECT(self):
        self.send_error(407, f"proxy for {self.path}")


@pytest.fixture
def port(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ensure_certificates(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def get(transport, port, host="127.0.0.1"):
    return transport.send(HttpRequest("GET", f"https://{host}:{port}/")).status_code


def test_another_hosts_certificate_is_refused(port, tmp_path):
    with pytest.raises(AzureError, match="Hostname mismatch"):
        get(new_transport(tmp_path / "ca.pem"), port, "localhost")


def test_for_azure_an_unknown_authority_is_refused_unless_the_environment_names_it(
    port, tmp_path, monkeypatch
):
    with pytest.raises(AzureError, match="CERTIFICATE_VERIFY_FAILED"):
        get(new_transport(None), port)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    assert get(new_transport(None), port) == 204
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
    with pytest.raises(OSError, match=r"CA certificate bundle.*missing\.pem"):
        get(new_transport(None), port)


def test_a_netrc_login_does_not_replace_the_token(port, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    request = HttpRequest("GET", f"https://127.0.0.1:{port}/", headers={"Authorization": "Bearer token"})
    assert new_transport(None).send(request).headers["Got"] == "Bearer token"


def test_a_proxy_serves_for_azure_and_never_for_the_local_cloud(port, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Empty) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "example.invalid")
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_port}")
        with pytest.raises(AzureError, match=f"407 proxy for 127.0.0.1:{port}"):
            get(new_transport(None), port)
        assert get(new_transport(tmp_path / "ca.pem"), port) == 204
        proxy.shutdown()
