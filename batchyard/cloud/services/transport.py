"""The HTTP session that the Azure SDKs use, with a connection for each of our threads."""

from pathlib import Path

import requests
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter

from batchyard.cloud.parallel import THREADS


def new_transport(ca_file: Path | None) -> RequestsTransport:
    """`ca_file` is the local cloud's certificate authority.

    For Azure it is None, and proxies and CA bundles come from the usual environment variables.
    """
    session = requests.Session()
    session.mount("https://", HTTPAdapter(pool_maxsize=THREADS))
    # A session with no `auth` looks in ~/.netrc, and a login found there would replace the SDK's token.
    session.auth = _already_signed
    # A proxy from the environment would take the local cloud's traffic off this machine.
    session.trust_env = ca_file is None
    return RequestsTransport(
        session=session,
        connection_verify=str(ca_file) if ca_file else True,
        connection_timeout=15,
        read_timeout=120,
        connection_data_block_size=1 << 20,
    )


def _already_signed(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request
