"""This module reads a request to the proxy: which host it is for, and what to send that host."""

from __future__ import annotations

import re
import string
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote_from_bytes

from ..policy.hosts import HostRule

if TYPE_CHECKING:
    import h11

END_OF_HEAD = b"\r\n\r\n"

_USAGE = "this proxy takes CONNECT, and requests for http:// URLs"
_HTTP_PORT = 80
_HTTPS_PORT = 443
_VERSIONS = (b"1.0", b"1.1")
_METHOD = re.compile(rb"[A-Z-]+")
_HTTP_URL = re.compile(rb"(?i:http)://(?P<authority>[^/?#\s]+)(?P<path>\S*)")
_NOT_FORWARDED = (b"host", b"connection", b"keep-alive")


class ProxyRequest(NamedTuple):
    host: str  # as `HostRule.parse` spells it
    port: int
    is_tunnel: bool
    to_forward: bytes  # the first bytes to send to the host


def parse_request(received: bytes) -> ProxyRequest:
    """Parse what a client has sent so far. Raises ValueError, with a text for that client."""
    head, end_of_head, rest = received.partition(END_OF_HEAD)
    if not end_of_head:
        raise ValueError(_USAGE)
    request, target = _parse_head(head)
    if request.http_version not in _VERSIONS or not _METHOD.fullmatch(request.method):
        raise ValueError(_USAGE)

    if request.method == b"CONNECT":
        host, port = _parse_authority(target, _HTTPS_PORT)
        return ProxyRequest(host, port, is_tunnel=True, to_forward=rest)

    url = _HTTP_URL.fullmatch(target)
    if url is None:
        raise ValueError(_USAGE)
    host, port = _parse_authority(url["authority"], _HTTP_PORT)
    new_head = _head_to_forward(request, url["authority"], url["path"])
    return ProxyRequest(host, port, is_tunnel=False, to_forward=new_head + rest)


def _parse_head(head: bytes) -> tuple[h11.Request, bytes]:
    """Return h11's reading of a request's head, and the target exactly as the client wrote it.

    Real clients break two rules that h11 enforces, so it is given a corrected head. They leave
    out the Host header, which a proxy must ignore anyway. And they put raw UTF-8 into URLs.
    """
    import h11

    request_line, *header_lines = head.split(b"\r\n")
    ascii_line = quote_from_bytes(request_line, safe=string.punctuation + " ").encode()
    other_headers = [line for line in header_lines if not line.lower().startswith(b"host:")]
    corrected = b"\r\n".join([ascii_line, b"Host: ignored", *other_headers])

    parser = h11.Connection(h11.SERVER)
    parser.receive_data(corrected + END_OF_HEAD)
    try:
        request = parser.next_event()
    except h11.RemoteProtocolError as error:
        raise ValueError(f"{_USAGE}, and this request is malformed: {error}") from None
    unparsed, _ = parser.trailing_data  # h11 also ends a head at two bare line feeds
    if not isinstance(request, h11.Request) or unparsed:
        raise ValueError(_USAGE)
    _, target, _ = request_line.split(b" ")
    return request, target


def _parse_authority(authority: bytes, default_port: int) -> tuple[str, int]:
    host, port = HostRule.parse(authority.decode())
    if "*" in host or port == 0:
        raise ValueError("a request cannot name a wildcard")
    return host, port or default_port


def _head_to_forward(request: h11.Request, authority: bytes, path: bytes) -> bytes:
    """Return the head as the server gets it. h11 cannot write it, as it sends only HTTP/1.1."""
    path = b"/" + path.removeprefix(b"/")
    lines = [b"%s %s HTTP/%s" % (request.method, path, request.http_version)]
    lines.append(b"Host: " + authority)
    for name, value in request.headers.raw_items():
        if name.lower() not in _NOT_FORWARDED and not name.lower().startswith(b"proxy-"):
            lines.append(name + b": " + value)
    # The client must connect again for its next request, so that one's host is checked too.
    lines.append(b"Connection: close")
    return b"\r\n".join(lines) + END_OF_HEAD
