"""This module sends requests to a model's server, directly or through a proxy."""

from __future__ import annotations

import math
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import cache
from typing import Any, ClassVar, Protocol

import httpx
import trio

from ...base.errors import ConfigError
from ...base.proxy import Proxy, is_loopback, proxy_for
from ...core.model import ModelError
from .connection import Headers, HttpConnection, ProtocolError

_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 300
_LOOPBACK_SILENCE_SECONDS = 1800  # a model on a CPU reads a long prompt for many minutes
_LINGER_SECONDS = 1
# A read costs the same for one delta as for ten. This keeps them to some 500 a second.
_CROWD, _BURST, _GATHER_SECONDS_EACH, _MAX_GATHER_SECONDS = 10, 32 << 10, 0.002, 0.25


class Receiver(Protocol):
    def begin(self, status: int, headers: Mapping[str, str]) -> None: ...

    def feed(self, data: bytes) -> bool:
        """True once no more is wanted. May raise ModelError."""


@cache
def ssl_context() -> ssl.SSLContext:
    """One for the process, and only if something needs TLS: making one takes 20 ms."""
    names = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    name = next((name for name in names if os.environ.get(name)), "")
    if name.endswith("BUNDLE"):  # httpx reads only the first two
        return ssl.create_default_context(cafile=os.environ[name])
    return httpx.create_ssl_context()


class Client:
    """One a session: a pool shared by a thousand streams is far slower than one each."""

    def __init__(self, url: str, silence: float | None, stock: bool = False) -> None:
        try:
            self._url = httpx.URL(url)
            local = is_loopback(url)
            proxy = proxy_for(url)
            transport: httpx.AsyncBaseTransport = Transport(ssl_context)
            if proxy:
                transport = ProxyTransport(proxy)
            elif stock:
                transport = httpx.AsyncHTTPTransport(verify=ssl_context())
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:
            raise ConfigError(
                f"cannot set up HTTP: {error}. Check the base URL, and the proxy and CA variables."
            ) from error
        self.address = self._url.netloc.decode()
        self._silence = silence or (_LOOPBACK_SILENCE_SECONDS if local else _SILENCE_SECONDS)
        timeout = httpx.Timeout(self._silence, connect=_CONNECT_SECONDS)
        self._client = httpx.AsyncClient(transport=transport, timeout=timeout, trust_env=False)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def post(self, headers: Mapping[str, str], body: bytes, receiver: Receiver) -> None:
        """Raises ModelError."""
        await self.send("POST", headers, body, receiver)

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes, receiver: Receiver
    ) -> None:
        """Raises ModelError. No redirect is followed, so a key goes to one host only."""
        request = self._client.build_request(method, self._url, headers=headers, content=body)
        try:
            response = await self._client.send(request, stream=True)
            try:
                receiver.begin(response.status_code, response.headers)
                await _stream(response, receiver)
            finally:
                with trio.move_on_after(_LINGER_SECONDS, shield=True):
                    await response.aclose()
        except httpx.RequestError as error:
            raise self._explain(error) from error

    def _explain(self, error: httpx.RequestError) -> ModelError:
        causes = _causes(error)
        if tls := next((c for c in causes if isinstance(c, ssl.SSLCertVerificationError)), None):
            text = f"{self.address} has an untrusted certificate ({tls.verify_message})."
            return ModelError("network", f"{text} For a private CA, set SSL_CERT_FILE.")
        if isinstance(error, httpx.ProxyError):
            text = f"cannot connect to {self.address}: {error}. Check that proxy, or set no_proxy."
            return ModelError("network", text, retryable=True)
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            text = f"{self.address} was silent for {self._silence:g} s."
            return ModelError("timeout", f"{text} Raise the provider's timeout.", retryable=True)
        detail = _detail(error)
        verb = (
            "connect to"
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            else "read from"
        )
        text = (
            f"cannot {verb} {self.address}: {detail}. Check the base URL and that the server is up."
        )
        return ModelError("network", text, retryable=True)


class WholeAnswer:
    """A Receiver that keeps the body, until it is over `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.status = 0
        self.body = bytearray()
        self._limit = limit

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status

    def feed(self, data: bytes) -> bool:
        self.body += data
        return len(self.body) > self._limit


async def get(url: str, headers: Mapping[str, str], seconds: float, limit: int) -> WholeAnswer:
    """Raises ModelError, of the kind "tls" for an untrusted certificate and else "network"."""
    answer = WholeAnswer(limit)
    try:
        async with aclosing(Client(url, None)) as client:
            with trio.fail_after(seconds):
                await client.send("GET", headers, b"", answer)
    except trio.TooSlowError:
        text = f"{client.address} did not answer within {seconds:g} s."
        raise ModelError("network", f"{text} Check the base URL and any proxy.") from None
    except (ConfigError, ModelError) as error:
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
            raise ModelError("tls", str(error)) from None
        raise ModelError("network", str(error)) from None
    return answer


def _causes(error: BaseException) -> list[BaseException]:
    """Return the error and each one that led to it, the first cause last."""
    causes = []
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    return causes


def _detail(error: BaseException) -> str:
    """Say what went wrong, in the kernel's words if it gave any."""
    for cause in reversed(_causes(error)):
        # An SSLError is an OSError too, but its numbers are not the kernel's.
        if type(cause).__module__ == "builtins" and isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno)
    return str(error) or "no answer"


async def _stream(response: httpx.Response, receiver: Receiver) -> None:
    # Leave the loop by cancelling, never by `break` or `raise`: only that unwinds httpx's
    # nested generators.
    failure, done = None, False
    with trio.CancelScope() as scope:
        try:
            async for data in response.aiter_bytes():
                try:
                    if not (done or failure) and (done := receiver.feed(data)):
                        scope.relative_deadline = _LINGER_SECONDS  # to keep the connection
                except ModelError as error:
                    failure = error
                    scope.cancel()
        except httpx.TransportError:
            if not (done or failure):
                raise
    if failure:
        raise failure


class ProxyTransport(httpx.AsyncHTTPTransport):
    """This is httpx's transport through a proxy, with failures that name the proxy.

    httpcore's SOCKS handshake has no time limit, leaves its socket open when it fails, and lets
    socksio's errors through. This class makes up for all three.
    """

    def __init__(self, proxy: Proxy) -> None:
        super().__init__(verify=ssl_context(), proxy=proxy.url)
        self._proxy = proxy

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        from socksio import SOCKSError

        limit = trio.CancelScope()
        handshaking = []

        async def trace(event: str, info: dict[str, Any]) -> None:
            if event == "socks.setup_socks5_connection.started":
                handshaking.append(info["stream"])
                limit.relative_deadline = _CONNECT_SECONDS
            elif event == "socks.setup_socks5_connection.complete":
                handshaking.clear()
                limit.deadline = math.inf

        request.extensions["trace"] = trace
        try:
            with limit:
                return await super().handle_async_request(request)
        except SOCKSError as error:
            raise self._failure("its answer is not SOCKS5") from error
        except (httpx.ProxyError, httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self._failure(_detail(error).rstrip(".")) from error
        finally:
            for stream in handshaking:
                with trio.CancelScope(shield=True):
                    await stream.aclose()
        raise self._failure("no answer")

    def _failure(self, cause: str) -> httpx.ProxyError:
        return httpx.ProxyError(f"the attempt through {self._proxy.description}, failed ({cause})")


class Transport(httpx.AsyncBaseTransport):
    """Talks to one origin, and keeps one idle connection to it."""

    def __init__(self, tls: Callable[[], ssl.SSLContext]) -> None:
        self._tls = tls
        self._idle: HttpConnection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts, body = request.extensions["timeout"], await request.aread()
        connection, self._idle = self._idle, None
        if connection and connection.is_reusable():
            try:
                return await self._exchange(connection, request, body)
            except httpx.ReadError:
                if connection.has_answered:
                    raise  # else the server closed it as we spoke, and a new one will do
        elif connection:
            connection.close()
        url, secure = request.url, request.url.scheme == "https"
        with _limited(timeouts["connect"], httpx.ConnectTimeout, httpx.ConnectError):
            connection = await HttpConnection.open(
                url.raw_host.decode(),
                url.port or (443 if secure else 80),
                self._tls if secure else None,
            )
        return await self._exchange(connection, request, body)

    async def _exchange(
        self, connection: HttpConnection, request: httpx.Request, body: bytes
    ) -> httpx.Response:
        seconds = request.extensions["timeout"]["read"]
        headers: Headers = request.headers.raw
        try:
            with _limited(seconds, httpx.ReadTimeout, httpx.ReadError):
                method, target = request.method.encode(), request.url.raw_path
                status, headers = await connection.request(method, target, headers, body)
        except BaseException:
            connection.close()
            raise
        return httpx.Response(
            status, headers=headers, stream=_Body(connection, seconds, self._keep)
        )

    def _keep(self, connection: HttpConnection) -> None:
        if self._idle is None and connection.is_reusable():
            self._idle = connection
        else:
            connection.close()

    async def aclose(self) -> None:
        if self._idle:
            self._idle.close()
            self._idle = None


class _Body(httpx.AsyncByteStream):
    """The more replies a process is reading, the longer it lets each one's deltas gather."""

    _open: ClassVar[set[_Body]] = set()

    def __init__(
        self, connection: HttpConnection, seconds: float, release: Callable[[HttpConnection], None]
    ) -> None:
        self._connection = connection
        self._seconds = seconds
        self._release = release
        self._open.add(self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            with _limited(self._seconds, httpx.ReadTimeout, httpx.ReadError):
                data = await self._connection.read()
            if not data:
                return
            yield data
            crowd = len(self._open)
            if crowd >= _CROWD and len(data) < _BURST and not self._connection.has_ended:
                await trio.sleep(min(crowd * _GATHER_SECONDS_EACH, _MAX_GATHER_SECONDS))

    async def aclose(self) -> None:
        self._open.discard(self)
        self._release(self._connection)


@contextmanager
def _limited(
    seconds: float, too_slow: type[httpx.TransportError], broken: type[httpx.TransportError]
) -> Iterator[None]:
    try:
        with trio.move_on_after(seconds) as limit:
            yield
    except (OSError, ProtocolError, trio.BrokenResourceError) as error:
        raise broken(str(error) or str(error.__cause__)) from error
    if limit.cancelled_caught:
        raise too_slow("no answer")
