"""JSON over HTTP, for forges and embedding endpoints. A token goes to one origin only."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import httpx
import trio

from ... import __version__
from ...base.errors import ConfigError, OarlockError
from ...base.proxy import is_loopback, proxy_for
from ...base.text import one_line, to_json
from ...core.messages import Json
from ...providers.http.client import ProxyTransport, ssl_context

_SECONDS = 120
_TRIES = 4
_LONGEST_WAIT = 300
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_REMEDIES = {
    401: "Store a valid token; `oarlock repo check` says where.",
    403: "Check what the token may do.",
    404: "Check the name, and that the token may see it.",
}


class ApiError(OarlockError):
    """A server did not do what it was asked."""

    kind = "remote"

    def __init__(self, text: str, status: int = 0, *, in_doubt: bool = False) -> None:
        super().__init__(text)
        self.status = status
        self.in_doubt = in_doubt  # it may have done it all the same


def rate_limit_wait(
    status: int, headers: Mapping[str, str], body: str, attempt: int, now: float
) -> float | None:
    """The seconds to wait, in the order of GitHub's rules. None if this is no rate limit."""
    if status not in (403, 429):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return int(after)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0, int(reset) - now) + 1
    return 60 << attempt if status == 429 or "rate limit" in body.lower() else None


class Api:
    def __init__(
        self, base: str, token: str | None, headers: Mapping[str, str], tell: Callable[[str], None]
    ) -> None:
        self._base, self._token, self._tell = base, token, tell
        headers = {"user-agent": f"oarlock/{__version__}", **headers}
        headers |= {"authorization": f"Bearer {token}"} if token else {}
        is_local = is_loopback(base)
        try:
            self._origin = httpx.URL(base)
            proxy = proxy_for(base)
            self._client = httpx.AsyncClient(
                headers=headers,
                timeout=_SECONDS,
                trust_env=False,
                transport=ProxyTransport(proxy) if proxy else None,
                verify=False if is_local and base.startswith("http:") else ssl_context(),
            )
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:
            raise ConfigError(
                f"cannot set up HTTP: {error}. Check the URL, and the proxy and CA variables."
            ) from error
        self._host = self._origin.netloc.decode()

    async def aclose(self) -> None:
        await self._client.aclose()

    async def get(self, path: str, **query: str | int) -> Any:
        return self._json(await self._patiently("GET", httpx.URL(self._base + path, params=query)))

    async def compute(self, path: str, body: Json) -> Any:
        """A POST that changes nothing, and so may be repeated."""
        return self._json(await self._patiently("POST", httpx.URL(self._base + path), body))

    async def each(self, path: str, **query: str | int) -> AsyncIterator[Json]:
        url, seen, visited = httpx.URL(self._base + path, params=query), 0, set()
        while url not in visited:
            visited.add(url)
            response = await self._patiently("GET", url)
            if not isinstance(items := self._json(response), list):
                raise ApiError(f"{self._host} sent no list for {path}. Check the forge's kind.")
            for item in items:
                yield item
            seen, total = seen + len(items), response.headers.get("x-total-count", "")
            if items and (link := response.links.get("next")):
                # Only its query: a server behind a proxy names itself by another address.
                url = url.copy_with(query=httpx.URL(link["url"]).query)
            elif items and total.isdecimal() and seen < int(total):  # some of Gitea's lists
                url = url.copy_set_param("page", len(visited) + 1)

    async def write(self, method: str, path: str, body: Json) -> Any:
        """Sent once, whatever happens."""
        response = await self._send(method, httpx.URL(self._base + path), body)
        if not response.is_success:
            raise self._refusal(response)
        return self._json(response) if response.content else {}

    async def _patiently(
        self, method: str, url: httpx.URL, body: Json | None = None
    ) -> httpx.Response:
        for attempt in range(_TRIES):
            if (response := await self._send(method, url, body)).is_success:
                return response
            if (moved := response.next_request) and self._is_ours(moved.url):
                url = moved.url
                continue
            wait = self._wait(response, attempt)
            if wait is None and response.status_code in (502, 503, 504):
                wait = 0.25 * 4**attempt
            if wait is None or wait > _LONGEST_WAIT or attempt == _TRIES - 1:
                break
            self._tell(f"{self._host} answered {response.status_code}. Waiting {wait:.0f} s.")
            await trio.sleep(wait)
        raise self._refusal(response)

    async def _send(self, method: str, url: httpx.URL, body: Json | None) -> httpx.Response:
        content = None if body is None else to_json(body).encode()
        headers = {"content-type": "application/json"} if content else {}
        try:
            return await self._client.request(method, url, content=content, headers=headers)
        except httpx.HTTPError as error:
            cause = one_line(str(error)) or type(error).__name__
            raise ApiError(
                f"{self._host} did not answer ({cause}). Check the network and the URL.",
                in_doubt=not isinstance(error, _UNSENT),
            ) from None

    def _is_ours(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._origin.scheme, self._origin.netloc)

    def _wait(self, response: httpx.Response, attempt: int) -> float | None:
        status, headers = response.status_code, response.headers
        return rate_limit_wait(status, headers, response.text, attempt, time.time())

    def _json(self, response: httpx.Response) -> Any:
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            text = f"{self._host} did not answer in JSON. Check the URL."
            raise ApiError(text, in_doubt=True) from None

    def _refusal(self, response: httpx.Response) -> ApiError:
        status, said = response.status_code, _message(response.text)
        said = one_line(said.replace(self._token, "…") if self._token else said, 300)
        remedy = _REMEDIES.get(status, "Try again later." if status >= 500 else "Mend that first.")
        if (wait := self._wait(response, 0)) is not None:
            remedy = f"That is its rate limit: try again in {wait:.0f} s."
        elif response.is_redirect:
            remedy = "It has moved: correct the name or the URL."
        asked = f"{response.request.method} {response.request.url.path}"
        text = f"{self._host} answered {status} to {asked}: {said.rstrip('.')}. {remedy}"
        return ApiError(text, status, in_doubt=status >= 500 or status == 408)


def _message(body: str) -> str:
    """Forges have `message` and `errors`, and embedding endpoints have `error`."""
    try:
        answer = json.loads(body)
        parts = [answer.get("message"), answer.get("error"), *(answer.get("errors") or ())]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return body or "no reason"
    texts = (p.get("message") or p if isinstance(p, dict) else p for p in parts if p)
    return "; ".join(map(str, texts)) or body
