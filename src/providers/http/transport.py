"""This module is the transport that httpx uses to reach a model's server without a proxy.

It takes the place of httpx's own, which costs much more for each delta of a streamed reply.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import httpx
import trio

from .connection import HttpConnection, ProtocolError

# A read costs the same for one delta as for ten. So when many replies are streaming, each pauses
# between its reads and lets deltas gather. That keeps the process to some 500 reads a second.
_MIN_REPLIES_TO_PAUSE = 10
_PAUSE_SECONDS_PER_REPLY = 0.002
_MAX_PAUSE_SECONDS = 0.25
_LARGE_READ_BYTES = 32 << 10  # after a read of this size, more is probably waiting


class DirectTransport(httpx.AsyncBaseTransport):
    """This transport talks to one origin, and keeps one idle connection to it."""

    def __init__(self, get_ssl_context: Callable[[], ssl.SSLContext]) -> None:
        self._get_ssl_context = get_ssl_context
        self._idle: HttpConnection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = await request.aread()
        connection = self._take_idle()
        if connection:
            try:
                return await self._exchange(connection, request, body)
            except httpx.ReadError:
                if connection.has_answered:
                    raise
                # The server closed the connection just as we used it, so a new one will do.
        connection = await self._connect(request)
        return await self._exchange(connection, request, body)

    async def aclose(self) -> None:
        if self._idle:
            self._idle.close()
            self._idle = None

    def _take_idle(self) -> HttpConnection | None:
        connection = self._idle
        self._idle = None
        if connection and not connection.is_reusable():
            connection.close()
            return None
        return connection

    def _release(self, connection: HttpConnection) -> None:
        if self._idle is None and connection.is_reusable():
            self._idle = connection
        else:
            connection.close()

    async def _connect(self, request: httpx.Request) -> HttpConnection:
        url = request.url
        host = url.raw_host.decode()
        seconds = request.extensions["timeout"]["connect"]
        with _as_httpx_errors(seconds, httpx.ConnectTimeout, httpx.ConnectError):
            if url.scheme == "https":
                return await HttpConnection.open_tls(host, url.port or 443, self._get_ssl_context)
            return await HttpConnection.open(host, url.port or 80)

    async def _exchange(
        self, connection: HttpConnection, request: httpx.Request, body: bytes
    ) -> httpx.Response:
        """Send the request, and return the response as soon as its headers have come."""
        seconds = request.extensions["timeout"]["read"]
        try:
            with _as_httpx_errors(seconds, httpx.ReadTimeout, httpx.ReadError):
                status, headers = await connection.request(
                    request.method.encode(), request.url.raw_path, request.headers.raw, body
                )
        except BaseException:
            connection.close()
            raise
        stream = _ResponseBody(connection, seconds, self._release)
        return httpx.Response(status, headers=headers, stream=stream)


class _ResponseBody(httpx.AsyncByteStream):
    """This streams one response's body, and releases its connection when it is closed."""

    _all_open: ClassVar[set[_ResponseBody]] = set()

    def __init__(
        self,
        connection: HttpConnection,
        read_seconds: float,
        release: Callable[[HttpConnection], None],
    ) -> None:
        self._connection = connection
        self._read_seconds = read_seconds
        self._release = release
        self._all_open.add(self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            with _as_httpx_errors(self._read_seconds, httpx.ReadTimeout, httpx.ReadError):
                data = await self._connection.read()
            if not data:
                return
            yield data
            replies = len(self._all_open)
            if replies < _MIN_REPLIES_TO_PAUSE:
                continue
            if len(data) < _LARGE_READ_BYTES and not self._connection.has_ended:
                await trio.sleep(min(replies * _PAUSE_SECONDS_PER_REPLY, _MAX_PAUSE_SECONDS))

    async def aclose(self) -> None:
        self._all_open.discard(self)
        self._release(self._connection)


@contextmanager
def _as_httpx_errors(
    seconds: float, if_too_slow: type[httpx.TransportError], if_broken: type[httpx.TransportError]
) -> Iterator[None]:
    """Limit the block to `seconds`, and raise its failures as the errors that httpx would."""
    try:
        with trio.move_on_after(seconds) as time_limit:
            yield
    except (OSError, ProtocolError, trio.BrokenResourceError) as error:
        raise if_broken(str(error) or str(error.__cause__)) from error
    if time_limit.cancelled_caught:
        raise if_too_slow("no answer")
