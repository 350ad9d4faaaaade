"""One HTTP request and its response, over ASGI: who may ask, how much, and how we answer."""

from __future__ import annotations

import hmac
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import trio

from ...base.errors import OarlockError
from ...base.text import to_json
from ...core.events import Event
from ...core.messages import Json, finite_json
from ..managed_session import seq_of

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]

MAX_BODY_BYTES = 8 << 20
_BODY_SECONDS = 30
_LINGER_SECONDS = 1
_HEARTBEAT_SECONDS = 15
# Any port, so that a forwarded one works. It is the name that a rebinding page cannot fake.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class HttpError(OarlockError):
    def __init__(self, status: int, kind: str, message: str, **headers: str) -> None:
        super().__init__(message)
        self.status, self.kind, self.headers = status, kind, headers


class Exchange:
    def __init__(self, scope: Json, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.has_begun = False
        self._scope, self._receive, self._send = scope, receive, send
        self._body = bytearray()
        self._is_admitted = self._is_too_large = self._is_whole = self._has_left = False
        self._received = trio.Event()
        self._waiting = trio.CancelScope()

    def header(self, name: str) -> str | None:
        """One that was sent twice is joined, and so matches nothing."""
        values = [value for key, value in self._scope["headers"] if key == name.encode()]
        return b", ".join(values).decode("latin-1") if values else None

    def admit(self, token: str) -> None:
        """Raises HttpError. Until this has passed, nothing of the body is kept."""
        host, origin = self.header("host") or "", self.header("origin")
        if not _LOOPBACK.fullmatch(host):
            raise HttpError(403, "forbidden", "Host must be 127.0.0.1 or localhost. Use that name.")
        if origin not in (None, f"http://{host}"):
            raise HttpError(403, "forbidden", "a page of another origin may not use this server")
        scheme, _, given = (self.header("authorization") or "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), token.encode())
        if not (is_right and scheme.lower() == "bearer"):
            problem = "the token is missing or wrong. Send it as `Authorization: Bearer TOKEN`."
            raise HttpError(401, "unauthorized", problem, **{"www-authenticate": "Bearer"})
        if self._scope["query_string"]:
            raise HttpError(400, "request", "no URL here takes a query. Leave it out.")
        self._is_admitted = True

    async def listen(self) -> None:
        """Runs beside the handler, to the end: Hypercorn stalls on a body that no one takes."""
        while (message := await self._receive())["type"] == "http.request":
            if self._is_admitted and not self._is_too_large:
                self._body += message["body"]
                self._is_too_large = len(self._body) > MAX_BODY_BYTES
            self._is_whole = not message.get("more_body")
            if self._is_whole or self._is_too_large:
                self._received.set()
        self._has_left = True
        self._received.set()
        self._waiting.cancel()

    async def fields(self) -> Json:
        """The body, which may be empty. Raises HttpError."""
        with trio.move_on_after(_BODY_SECONDS):
            await self._received.wait()
        if self._is_too_large:
            raise HttpError(413, "request", "the body is over 8 MiB. Send less, or smaller images.")
        if not self._is_whole:
            raise HttpError(408, "request", "the body did not arrive in time. Send it again.")
        try:
            return finite_json(self._body.decode() or "{}")
        except ValueError as error:
            raise HttpError(400, "request", f"the body is no JSON object: {error}") from None

    @contextmanager
    def while_connected(self) -> Iterator[None]:
        """For a wait that is of no use once the client has left."""
        with trio.CancelScope() as self._waiting:
            if self._has_left:
                self._waiting.cancel()
            yield

    async def reply(self, status: int, body: Json, **headers: str) -> None:
        with trio.move_on_after(_LINGER_SECONDS):  # closing on unread data would lose the reply
            while not (self._is_whole or self._has_left):  # noqa: ASYNC110
                await trio.sleep(0.005)
        data = f"{to_json(body)}\n".encode()
        await self._begin(status, "application/json", headers | {"content-length": str(len(data))})
        await self._send({"type": "http.response.body", "body": data})

    async def stream(self, events: AsyncIterator[Event]) -> None:
        await self._begin(200, "text/event-stream", {})
        with self.while_connected():
            while True:
                event = None
                with trio.move_on_after(_HEARTBEAT_SECONDS):
                    if not (event := await anext(events, None)):
                        break
                data = (_frame(event) if event else ":\n\n").encode()
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
        if not self._has_left:
            await self._send({"type": "http.response.body", "body": b""})

    async def _begin(self, status: int, kind: str, headers: dict[str, str]) -> None:
        self.has_begun = True
        headers = headers | {"content-type": kind, "cache-control": "no-store"}
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})


def _frame(event: Event) -> str:
    id = f"id: {seq}\n" if (seq := seq_of(event)) else ""
    return f"{id}data: {event.to_json()}\n\n"
