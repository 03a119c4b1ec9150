"""Reading a share through the Files SDK, from a server that gives scripted answers."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from azure.core.exceptions import HttpResponseError

from batchyard.cloud.services.credentials import FixedToken
from batchyard.cloud.services.route import Route
from batchyard.cloud.services.share import Share
from batchyard.local.tls import ensure_certificates

WHOLE = (206, {"Content-Range": "bytes 0-4/5", "Content-Length": "5"}, b"hello")
BROKEN = (*WHOLE[:2], b"he")


@pytest.fixture
def answers():
    return []


@pytest.fixture
def share(tmp_path, answers):
    class Scripted(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answers.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": str(len(body))} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ensure_certificates(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/file/account"
        yield Share(Route(url, url, url, FixedToken("token"), None, tmp_path / "ca.pem"), "runs")
        server.shutdown()


def test_a_body_that_breaks_off_is_read_again_and_never_returned_in_part(share, answers):
    answers += [BROKEN, BROKEN, WHOLE]
    assert share.read("log") == b"hello"
    answers += [BROKEN] * 3
    with pytest.raises(HttpResponseError):
        share.read("log")
    assert not answers


def test_a_missing_file_differs_from_an_empty_one_and_from_a_missing_share(share, answers):
    for status, code in ((404, "ResourceNotFound"), (416, "InvalidRange"), (404, "ShareNotFound")):
        answers.append((status, {"x-ms-error-code": code}, b""))
    assert share.read("log") is None
    assert share.read("log") == b""
    with pytest.raises(HttpResponseError, match="ShareNotFound"):
        share.read("log")


def test_a_file_that_is_longer_than_the_range_takes_one_request(share, answers):
    answers.append((206, {"Content-Range": "bytes 0-4/900"}, b"hello"))
    assert share.read("log", 0, 5) == b"hello"


def test_names_come_in_order_and_decoded(share, answers):
    size = "<Properties><Content-Length>0</Content-Length></Properties>"
    listing = (
        f"<EnumerationResults><Entries><File><Name>a</Name>{size}</File>"
        "<Directory><Name>b</Name><Properties/></Directory>"
        f'<File><Name Encoded="true">c%EF%BF%BE</Name>{size}</File></Entries><NextMarker/></EnumerationResults>'
    )
    answers.append((200, {"Content-Type": "application/xml"}, listing.encode()))
    assert list(share.names("folder")) == ["a", "b", "c\ufffe"]
