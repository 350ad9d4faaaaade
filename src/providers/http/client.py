"""This module sends requests to a model's server, directly or through a proxy."""

from __future__ import annotations

import math
import os
import ssl
from collections.abc import Mapping
from contextlib import aclosing
from functools import cache
from typing import Any, Protocol

import httpx
import trio

from ...base.errors import ConfigError
from ...base.proxy import Proxy, is_loopback, proxy_for
from ...core.model import ModelError
from .transport import DirectTransport

_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 300
_LOOPBACK_SILENCE_SECONDS = 1800  # a model on a CPU reads a long prompt for many minutes
_LINGER_SECONDS = 1  # is how long to wait for a body's end, so that its connection can be reused


class Receiver(Protocol):
    """A receiver is given a response as it arrives."""

    def begin(self, status: int, headers: Mapping[str, str]) -> None: ...

    def feed(self, data: bytes) -> bool:
        """Take more of the body. Return True once no more is wanted. May raise ModelError."""


@cache
def ssl_context() -> ssl.SSLContext:
    """Return the process's one context. It is made on first use, since that takes 20 ms."""
    httpx_finds_certificates = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    if bundle and not httpx_finds_certificates:
        return ssl.create_default_context(cafile=bundle)
    return httpx.create_ssl_context()


def _transport_for(url: str, stock: bool) -> httpx.AsyncBaseTransport:
    proxy = proxy_for(url)
    if proxy:
        return ProxyTransport(proxy)
    if stock:
        return httpx.AsyncHTTPTransport(verify=ssl_context())
    return DirectTransport(ssl_context)


class Client:
    """A client sends requests to one URL. Its methods raise ModelError.

    Each session has its own, since a pool that a thousand streams share is far slower. `silence`
    is how many seconds the server may send nothing. `stock` chooses httpx's own transport, with
    which the tests compare ours.
    """

    def __init__(self, url: str, silence: float | None, stock: bool = False) -> None:
        try:
            self._url = httpx.URL(url)
            usual_silence = _LOOPBACK_SILENCE_SECONDS if is_loopback(url) else _SILENCE_SECONDS
            transport = _transport_for(url, stock)
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:
            raise ConfigError(
                f"cannot set up HTTP: {error}. Check the base URL, and the proxy and CA variables."
            ) from error
        self.address = self._url.netloc.decode()
        self._silence = silence or usual_silence
        timeout = httpx.Timeout(self._silence, connect=_CONNECT_SECONDS)
        self._client = httpx.AsyncClient(transport=transport, timeout=timeout, trust_env=False)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def post(self, headers: Mapping[str, str], body: bytes, receiver: Receiver) -> None:
        await self.send("POST", headers, body, receiver)

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes, receiver: Receiver
    ) -> None:
        """Send a request. No redirect is followed, so a key goes to one host only."""
        request = self._client.build_request(method, self._url, headers=headers, content=body)
        try:
            response = await self._client.send(request, stream=True)
            try:
                receiver.begin(response.status_code, response.headers)
                await _pass_body(response, receiver)
            finally:
                with trio.move_on_after(_LINGER_SECONDS, shield=True):
                    await response.aclose()
        except httpx.RequestError as error:
            raise self._explain(error) from error

    def _explain(self, error: httpx.RequestError) -> ModelError:
        untrusted = _certificate_error(error)
        if untrusted:
            cause = f"{self.address} has an untrusted certificate ({untrusted.verify_message})."
            return ModelError("network", f"{cause} For a private CA, set SSL_CERT_FILE.")
        if isinstance(error, httpx.ProxyError):
            text = f"cannot connect to {self.address}: {error}. Check that proxy, or set no_proxy."
            return ModelError("network", text, retryable=True)
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            cause = f"{self.address} was silent for {self._silence:g} s."
            return ModelError("timeout", f"{cause} Raise the provider's timeout.", retryable=True)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            cause = f"cannot connect to {self.address}: {_detail(error)}."
        else:
            cause = f"cannot read from {self.address}: {_detail(error)}."
        remedy = "Check the base URL and that the server is up."
        return ModelError("network", f"{cause} {remedy}", retryable=True)


class BufferedResponse:
    """This receiver keeps the body, until it is over `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.status = 0
        self.body = bytearray()
        self._limit = limit

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status

    def feed(self, data: bytes) -> bool:
        self.body += data
        return len(self.body) > self._limit


async def get(url: str, headers: Mapping[str, str], seconds: float, limit: int) -> BufferedResponse:
    """Fetch `url`. A ModelError has the kind "tls" for an untrusted certificate, or "network"."""
    answer = BufferedResponse(limit)
    try:
        async with aclosing(Client(url, None)) as client:
            with trio.fail_after(seconds):
                await client.send("GET", headers, b"", answer)
    except trio.TooSlowError:
        text = f"{client.address} did not answer within {seconds:g} s."
        raise ModelError("network", f"{text} Check the base URL and any proxy.") from None
    except (ConfigError, ModelError) as error:
        if _certificate_error(error):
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


def _certificate_error(error: BaseException) -> ssl.SSLCertVerificationError | None:
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return cause
    return None


def _detail(error: BaseException) -> str:
    """Say what went wrong, in the kernel's words if it gave any."""
    for cause in reversed(_causes(error)):
        # An SSLError is an OSError too, but its numbers are not the kernel's.
        if type(cause).__module__ == "builtins" and isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno)
    return str(error) or "no answer"


async def _pass_body(response: httpx.Response, receiver: Receiver) -> None:
    """Feed the body to `receiver`, until it ends or the receiver wants no more."""
    failure = None
    is_wanted = True
    # Leave the loop by cancelling, never by `break` or `raise`: only that unwinds httpx's
    # nested generators.
    with trio.CancelScope() as scope:
        try:
            async for data in response.aiter_bytes():
                if not is_wanted:
                    continue
                try:
                    has_enough = receiver.feed(data)
                except ModelError as error:
                    failure = error
                    is_wanted = False
                    scope.cancel()
                    continue
                if has_enough:
                    is_wanted = False
                    scope.relative_deadline = _LINGER_SECONDS
        except httpx.TransportError:
            if is_wanted:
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

        handshake_limit = trio.CancelScope()
        streams_in_handshake = []

        async def trace(event: str, info: dict[str, Any]) -> None:
            if event == "socks.setup_socks5_connection.started":
                streams_in_handshake.append(info["stream"])
                handshake_limit.relative_deadline = _CONNECT_SECONDS
            elif event == "socks.setup_socks5_connection.complete":
                streams_in_handshake.clear()
                handshake_limit.deadline = math.inf

        request.extensions["trace"] = trace
        try:
            with handshake_limit:
                return await super().handle_async_request(request)
        except SOCKSError as error:
            raise self._failure("its answer is not SOCKS5") from error
        except (httpx.ProxyError, httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self._failure(_detail(error).rstrip(".")) from error
        finally:
            for stream in streams_in_handshake:
                with trio.CancelScope(shield=True):
                    await stream.aclose()
        raise self._failure("no answer")

    def _failure(self, cause: str) -> httpx.ProxyError:
        return httpx.ProxyError(f"the attempt through {self._proxy.description}, failed ({cause})")
