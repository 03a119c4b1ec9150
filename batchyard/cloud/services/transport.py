"""How the Azure SDKs reach the network: many connections at once, each cheap to open."""

import ssl
import threading
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3.util import create_urllib3_context

from batchyard.cloud.parallel import THREADS
from batchyard.errors import BatchyardError


def new_transport(ca_file: Path | None) -> RequestsTransport:
    """`ca_file` is the local cloud's. Without it, proxies and CA bundles come from the environment."""
    session = _Session()
    session.mount("https://", _Adapter(pool_maxsize=THREADS))
    # A proxy from the environment would take loopback traffic off the machine.
    session.trust_env = ca_file is None
    return RequestsTransport(
        session=session,
        connection_verify=str(ca_file) if ca_file else True,
        connection_timeout=15,
        read_timeout=120,
        connection_data_block_size=1 << 20,
    )


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {}

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Without the default's look at .netrc, whose `default` login would replace the bearer token."""
        headers = {**self.headers, **request.headers}
        request.headers = {name: value for name, value in headers.items() if value is not None}
        return request.prepare()

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        """Once for each host: finding its proxy reads every variable, and on macOS the system's settings."""
        if (host := urlsplit(url).netloc) not in self._settings:
            self._settings[host] = super().merge_environment_settings(url, proxies, None, verify, cert)
        return self._settings[host] | {"stream": bool(stream)}


class _Adapter(HTTPAdapter):
    """Reads the trusted certificates once. Requests would for each connection, at 40 ms a time."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._context, self._loading = cache(_context), threading.Lock()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        with self._loading:
            context = self._context(verify if isinstance(verify, str) else DEFAULT_CA_BUNDLE_PATH)
        return host, {"ssl_context": context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The context checks the certificate and the host's name. The default would name the bundle again."""


def _context(bundle: str) -> ssl.SSLContext:
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED)
    try:
        context.load_verify_locations(**{"capath" if Path(bundle).is_dir() else "cafile": bundle})
    except OSError as error:
        raise BatchyardError(f"cannot read the trusted certificates in {bundle}: {error}") from None
    return context
