"""This module asks an endpoint which models it has, which costs no tokens."""

from __future__ import annotations

import base64
import difflib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode, urlsplit

import trio

from .. import __version__
from ..base.text import one_line
from ..core.model import Endpoint, ModelError
from .failures import classify
from .registry import codec

_SECONDS = 15
_HINT_SECONDS = 3
_MOST_HINTS = 3
_MAX_BYTES = 20 << 20
_MAX_PAGES = 20
_WINDOWS = (
    *("max_input_tokens", "inputTokenLimit", "context_length", "context_window"),
    *("max_context_length", "max_model_len", "meta.n_ctx"),
)
_OUTPUT_LIMITS = ("outputTokenLimit", "max_completion_tokens", "top_provider.max_completion_tokens")
_VISION = ("capabilities.image_input.supported", "capabilities.vision", "supports_image_in")
_NOT_FOR_CHAT = re.compile(r"embed|rerank|moderation|whisper|transcribe|dall-e|\btts\b")


class Offered(NamedTuple):
    id: str
    window: int | None
    output_limit: int | None
    sees_images: bool | None


def address(base_url: str) -> str:
    """The host and port alone. The rest of a URL may hold a key."""
    return urlsplit(base_url).netloc.rpartition("@")[2]


async def not_found_hint(endpoint: Endpoint) -> str:
    """Return a sentence that names the listed ids nearest to the endpoint's, or else "".

    It adds to another error, so it gives up after a few seconds and has no errors of its own.
    """
    with trio.move_on_after(_HINT_SECONDS):
        try:
            models = await trio.to_thread.run_sync(offered_models, endpoint, abandon_on_cancel=True)
        except ModelError:
            return ""
        return alternatives(endpoint.id, [model.id for model in models])
    return ""


def is_listed(id: str, listed: Sequence[str]) -> bool:
    """An id may stand for the newest of several: claude-x for claude-x-20250101, m for m:latest."""
    pattern = re.compile(rf"(models/)?{re.escape(id)}(-\d{{8}}|:latest)?", re.IGNORECASE)
    return any(pattern.fullmatch(other) for other in listed)


def alternatives(id: str, listed: Sequence[str]) -> str:
    """Return a sentence that names what to use instead of `id`, or "" if that is no help."""
    if not listed or id in listed:
        return ""
    names = ", ".join(one_line(other, 100) for other in nearest_ids(id, listed))
    return f"The nearest ids in the provider's list are: {names}."


def nearest_ids(id: str, listed: Sequence[str]) -> list[str]:
    """Return the few ids that are spelt most like `id`, the nearest first."""
    by_lower_case = {other.lower(): other for other in listed}
    nearest = difflib.get_close_matches(id.lower(), by_lower_case, _MOST_HINTS, cutoff=0)
    return [by_lower_case[other] for other in nearest]


def offered_models(endpoint: Endpoint) -> list[Offered]:
    """Return those that an agent could use, as far as the list tells. Blocks; raises ModelError."""
    models: dict[str, Offered] = {}
    cursor: dict[str, object] = {}
    for _ in range(_MAX_PAGES):
        page = _get(endpoint, cursor)
        entries = page.get("data", page.get("models", 0)) if isinstance(page, dict) else page
        if not isinstance(entries, list | None):  # Ollama has null for none
            raise _no_list(endpoint)
        models |= {model.id: model for model in _read(entries or [])}
        if token := _at(page, "nextPageToken"):
            cursor = {"pageToken": token}
        elif _at(page, "has_more") and (last := _at(page, "last_id")):
            cursor = {"after_id": last}
        else:
            break
    return list(models.values())


def _read(entries: list[Any]) -> Iterator[Offered]:
    for entry in entries:
        id = _at(entry, "id") or str(_at(entry, "name") or "").removeprefix("models/")
        if not (isinstance(id, str) and id.strip() and id.isprintable() and _can_act(id, entry)):
            continue
        output_limit = _token_count(entry, _OUTPUT_LIMITS)
        if "max_input_tokens" in entry:  # Only beside this is `max_tokens` surely not the window.
            output_limit = _token_count(entry, ("max_tokens",))
        sight = [_at(entry, name) for name in _VISION]
        if isinstance(inputs := _at(entry, "architecture.input_modalities"), list):
            sight.append("image" in inputs)
        yield Offered(
            id=id,
            window=_token_count(entry, _WINDOWS),
            output_limit=output_limit,
            sees_images=next((seen for seen in sight if isinstance(seen, bool)), None),
        )


def _token_count(entry: Any, names: Sequence[str]) -> int | None:
    """Return the first plausible number that `entry` has under one of `names`."""
    for name in names:
        number = _at(entry, name)
        if type(number) is int and 256 <= number < 1e9:
            return number
    return None


def _can_act(id: str, entry: Any) -> bool:
    needs = {"supportedGenerationMethods": "generateContent", "supported_parameters": "tools"}
    for name, needed in needs.items():
        if isinstance(abilities := _at(entry, name), list) and needed not in abilities:
            return False
    return not (
        _NOT_FOR_CHAT.search(id.lower())
        or _at(entry, "lifecycle") == "retired"
        or _at(entry, "capabilities.function_calling") is False
    )


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def download(url: str, headers: dict[str, str]) -> tuple[int, bytes]:
    """Return the status and the body of a GET request. Blocks; raises ModelError."""
    from .http.client import get

    headers = {"user-agent": f"oarlock/{__version__}", "accept": "application/json"} | headers
    answer = trio.run(get, url, headers, _SECONDS, _MAX_BYTES)
    return answer.status, bytes(answer.body)


def _get(endpoint: Endpoint, cursor: dict[str, object]) -> Any:
    status, body = download(*_request(endpoint, cursor))
    if status in (404, 405, 501):
        raise _no_list(endpoint)
    if status != 200:
        raise classify(endpoint, status, {}, body.decode(errors="replace"))
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise _no_list(endpoint) from None


def _no_list(endpoint: Endpoint) -> ModelError:
    text = f"{address(endpoint.base_url)} answers, but not with a list of models."
    return ModelError("not_found", f"{text} Check the base URL, which often ends in /v1.")


def _request(endpoint: Endpoint, cursor: dict[str, object]) -> tuple[str, dict[str, str]]:
    parts = urlsplit(endpoint.base_url)
    path = re.sub(r"/(chat/completions|responses|messages|models)$", "", parts.path.rstrip("/"))
    if endpoint.api == "anthropic-messages":
        path, cursor = f"{path.removesuffix('/v1')}/v1", {"limit": 1000} | cursor
    elif endpoint.api == "google-generative-ai":
        cursor = {"pageSize": 1000} | cursor
    headers = codec(endpoint.api)[0](endpoint).headers()
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    headers |= {name.lower(): value for name, value in endpoint.headers.items()}
    query = "&".join(filter(None, (parts.query, urlencode(cursor))))
    url = f"{parts.scheme}://{address(endpoint.base_url)}{path}/models{'?' * bool(query)}{query}"
    return url, headers
