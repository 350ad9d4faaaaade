"""One HTTP/1.1 connection on a Trio stream.

It hands over all that one socket read brought, however many HTTP chunks that was. A model
sends a chunk a token, and a trip through the scheduler for each is most of what a delta costs.
"""

from __future__ import annotations

import select
import ssl
from collections.abc import Callable, Sequence

import httptools
import trio

Headers = Sequence[tuple[bytes, bytes]]

_READ_SIZE = 256 << 10
_MAX_HEAD = 1 << 20


class ProtocolError(Exception):
    """The server did not speak HTTP, or hung up early."""


class HttpConnection:
    def __init__(self, stream: trio.abc.Stream, socket: trio.socket.SocketType) -> None:
        self._stream = stream
        self._socket = socket
        self._response = _Response()

    @classmethod
    async def open(
        cls, host: str, port: int, tls: Callable[[], ssl.SSLContext] | None
    ) -> HttpConnection:
        plain = await trio.open_tcp_stream(host, port)
        if tls is None:
            return cls(plain, plain.socket)
        try:
            secure = trio.SSLStream(plain, tls(), server_hostname=host, https_compatible=True)
            await secure.do_handshake()
        except BaseException:
            plain.socket.close()
            raise
        return cls(secure, plain.socket)

    @property
    def has_answered(self) -> bool:
        return self._response.received > 0

    @property
    def has_ended(self) -> bool:
        return self._response.complete

    def is_reusable(self) -> bool:
        """An idle connection with something to read has been closed by the server."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return self._response.complete and self._response.keep_alive and not poller.poll(0)

    def close(self) -> None:
        self._socket.close()

    async def request(
        self, method: bytes, target: bytes, headers: Headers, body: bytes
    ) -> tuple[int, Headers]:
        lines = [b"%b %b HTTP/1.1" % (method, target), *(b"%b: %b" % pair for pair in headers)]
        if any(b"\r" in line or b"\n" in line for line in lines):
            raise ProtocolError("a header has a line break in it")
        response = self._response = _Response()
        await self._stream.send_all(b"\r\n".join([*lines, b"", body]))
        while not response.status:
            if response.received > _MAX_HEAD:
                raise ProtocolError("the response's headers do not end")
            await self._receive()
        return response.status, response.headers

    async def read(self) -> bytes:
        """More of the body, or nothing at its end."""
        response = self._response
        while not (response.body or response.complete):
            await self._receive()
        data, response.body[:] = b"".join(response.body), []
        return data

    async def _receive(self) -> None:
        response = self._response
        data = await self._stream.receive_some(_READ_SIZE)
        response.received += len(data)
        if data:
            try:
                response.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise ProtocolError(f"the response is not HTTP/1.1 ({error})") from error
        elif response.status and response.ends_with_connection():
            response.complete = True
        else:
            raise ProtocolError("the server closed the connection early")


class _Response:
    def __init__(self) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.received = 0
        self.complete = self.keep_alive = False
        self.on_body = self.body.append  # no Python frame for each chunk
        self.parser = httptools.HttpResponseParser(self)

    def ends_with_connection(self) -> bool:
        framing = (b"content-length", b"transfer-encoding")
        return not any(name.lower() in framing for name, _ in self.headers)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status, self.keep_alive = status, self.parser.should_keep_alive()
        else:
            self.headers.clear()

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
