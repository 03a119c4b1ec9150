"""Get File and List Directories and Files, as plain requests through the Files SDK's pipeline.

The pipeline signs and retries them. The SDK's own methods add a client, a downloader and a model for each
file, which cost more than a small file's request does.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlencode
from xml.etree import ElementTree

from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    IncompleteReadError,
    ServiceResponseError,
)
from azure.core.rest import HttpRequest
from azure.storage.fileshare import ShareClient

_BODY_TRIES = 3


@dataclass(frozen=True)
class Listed:
    name: str
    is_directory: bool
    size: int
    etag: str


class ShareReader:
    def __init__(self, client: ShareClient) -> None:
        self._url, self._pipeline = client.url, client._pipeline
        self._headers = {
            "x-ms-version": client.api_version,
            "x-ms-file-request-intent": "backup",
            "x-ms-allow-trailing-dot": "true",
        }

    def read(self, path: str, offset: int, length: int) -> bytes:
        return self._get(quote(path), {"x-ms-range": f"bytes={offset}-{offset + length - 1}"})

    def listing(self, path: str, **options: str | int | None) -> Iterator[Listed]:
        """`options` are the operation's query parameters. Pages are fetched as they are needed."""
        query = {"restype": "directory", "comp": "list"} | {k: v for k, v in options.items() if v}
        while True:
            page = ElementTree.fromstring(self._get(f"{quote(path)}?{urlencode(query, quote_via=quote)}", {}))
            yield from map(_listed, page.iterfind("Entries/*"))
            if not (marker := page.findtext("NextMarker")):
                return
            query["marker"] = marker

    def _get(self, target: str, headers: dict[str, str]) -> bytes:
        """The pipeline's retries end with the headers, so a body that breaks off is asked for again here."""
        for _ in range(_BODY_TRIES - 1):
            response = self._send(target, headers)
            with suppress(IncompleteReadError, ServiceResponseError, HttpResponseError):
                response.read()
                break
        else:
            response = self._send(target, headers)
        content = response.read()
        if response.status_code not in (200, 206):
            raise _error(response)
        return content

    def _send(self, target: str, headers: dict[str, str]) -> Any:
        request = HttpRequest("GET", f"{self._url}/{target}", headers=self._headers | headers)
        # Streamed, or else the pipeline would try to parse the file.
        return self._pipeline.run(request, stream=True).http_response


def _listed(item: ElementTree.Element) -> Listed:
    name = item.findtext("Name", "")
    is_encoded = item.find("Name[@Encoded='true']") is not None
    size, etag = item.findtext("Properties/Content-Length"), item.findtext("Properties/Etag", "")
    return Listed(unquote(name) if is_encoded else name, item.tag == "Directory", int(size or 0), etag)


def _error(response: Any) -> HttpResponseError:
    """With the `error_code` that the SDK's own errors have."""
    code, message = response.headers.get("x-ms-error-code"), None
    with suppress(ElementTree.ParseError):
        body = ElementTree.fromstring(response.content)
        code, message = code or body.findtext("Code"), body.findtext("Message")
    unknown = response.status_code == 401 or code == "AuthenticationFailed"
    error: Any = (ClientAuthenticationError if unknown else HttpResponseError)(message, response)
    error.error_code = code
    return error
