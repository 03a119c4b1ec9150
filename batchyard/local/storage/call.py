"""One request to the Blob or Files service, and what their answers share."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

from starlette.responses import Response

from ..wire import ApiError, http_time, invalid_query

_PAGE = 5000


@dataclass(frozen=True)
class Call:
    method: str
    root: Path  # The share's or container's folder.
    path: str  # Within it.
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    endpoint: str  # The account's URL.

    @property
    def byte_range(self) -> str | None:
        return self.headers.get("x-ms-range") or self.headers.get("range")

    @property
    def page_size(self) -> int:
        text = self.query.get("maxresults", str(_PAGE))
        if not text.isdecimal() or int(text) < 1:
            raise invalid_query("maxresults", "it must be a positive number")
        return min(int(text), _PAGE)

    def header(self, name: str) -> str:
        if name not in self.headers:
            raise ApiError(400, "MissingRequiredHeader", f"The header {name} is required.")
        return self.headers[name]


def etag(status: os.stat_result) -> str:
    """A file's ETag. It changes with every write, including one that a task makes through its mount."""
    return f'"0x{status.st_mtime_ns:X}{status.st_ino & 0xFFFF:04X}{status.st_size:X}"'


def version_headers(status: os.stat_result) -> dict[str, str]:
    return {"ETag": etag(status), "Last-Modified": http_time(status.st_mtime)}


def element(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def name_element(name: str) -> str:
    """The XML element for a name. One with control characters is encoded, since XML cannot hold them."""
    encoded = f'<Name Encoded="true">{quote(name, errors="replace")}</Name>'
    return element("Name", name) if name.isprintable() else encoded


def xml_response(content: str, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = f'<?xml version="1.0" encoding="utf-8"?>{content}'.encode(errors="replace")
    return Response(body, status, headers, "application/xml")


def listing(
    call: Call, attributes: Mapping[str, str], tag: str, entries: Iterable[str], marker: str
) -> Response:
    """An `EnumerationResults` page. The SDKs build the next request from the parameters that it echoes."""
    named = {"ServiceEndpoint": call.endpoint + "/", **attributes}
    opening = " ".join(f"{name}={quoteattr(value)}" for name, value in named.items())
    echoed = [name for name in ("Prefix", "Marker", "MaxResults", "Delimiter") if name.lower() in call.query]
    parameters = "".join(element(name, call.query[name.lower()]) for name in echoed)
    return xml_response(
        f"<EnumerationResults {opening}>{parameters}<{tag}>{''.join(entries)}</{tag}>"
        f"{element('NextMarker', marker)}</EnumerationResults>"
    )
