"""What building a request is in every API, and how it gives way when a server refuses it.

No table of models stays true for long. So a request asks for what the user chose, and each
refusal that names something we can do without is remembered for the rest of the session.
"""

from __future__ import annotations

import base64
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from ...base.text import to_json
from ...core.messages import AssistantMessage, Image, Json, Message
from ...core.model import Endpoint, Request
from ..failures import RejectionError
from ..vendors import vendor_of
from .extra_body import merged, with_limit
from .history import repaired, with_images_lifted, with_placeholders
from .limits import OutputLimit
from .refused_images import RefusedImages, is_about_images

_THINKING_BUDGETS = {
    "minimal": 1024,
    "low": 4096,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 32_768,
}
# The way from the levels that few models have to those that all have.
_NEARER = {"off": "minimal", "minimal": "low", "max": "xhigh", "xhigh": "high"}
# The user did not ask for these, so they are given up without a notice.
_UNASKED_FIELDS = ("block_binding", "prompt_cache_key", "tool_stream")


class Concession(NamedTuple):
    subject: str
    text: str  # for the user, after the model's name; empty if nothing is lost


class Encoder(ABC):
    # The fields that we can do without, most specific first, and how a refusal speaks of each.
    OPTIONAL: ClassVar[dict[str, str]]
    LEVEL_FIELD: ClassVar[str]  # the one of them that carries the thinking level
    STALE: ClassVar[str]  # how a refusal speaks of reasoning that was replayed

    def __init__(self, endpoint: Endpoint) -> None:
        self.notices: list[str] = []  # for the user, after the model's name; the caller clears it
        self.limit = OutputLimit(endpoint)
        self._endpoint = endpoint
        self._vendor = vendor_of(endpoint)
        self._level = endpoint.thinking
        self._refused: set[str] = set()
        self._sent: set[str] = set()
        self._images = RefusedImages()
        if endpoint.seed is not None and "seed" not in self.OPTIONAL:
            self.notices.append(f"is not sent the seed, because {endpoint.api} has none.")
        # Both by identity; holding the message keeps its id from being reused.
        self._encoded: dict[int, tuple[Message, bytes]] = {}
        self._stale: dict[int, Message] = {}

    @abstractmethod
    def url(self) -> str: ...

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._endpoint.key}"} if self._endpoint.key else {}

    @abstractmethod
    def body(self, request: Request) -> bytes: ...

    @abstractmethod
    def _message(self, message: Message, images: Mapping[Image, bytes]) -> list[Json]:
        """What `message` adds to the array that holds it: messages, items, blocks or parts."""

    def concede(self, request: Request, body: bytes, error: RejectionError) -> Concession | None:
        """Give up what `error` complains of in `body`, if we can. May raise a clearer error."""
        given = self._give_up_images(request, body, error) or self._lower_limit(error)
        if not given and error.kind == "request":
            given = (
                self._give_up_reasoning(request, error.body)
                or self._adapt(error.body)
                or self._give_up_field(error.body)
            )
        if given:
            self._sent.clear()
            self._encoded.clear()
        return given

    def end_request(self, succeeded: bool) -> None:
        """Forget what was given up for one request only."""
        self.limit.end_request()
        self._images.end_request(succeeded)

    def _adapt(self, complaint: str) -> Concession | None:
        """A way out that only this API has. Each may be taken once."""
        return None

    def _give_up_images(
        self, request: Request, body: bytes, error: RejectionError
    ) -> Concession | None:
        if not is_about_images(error):
            return None
        text = self._images.leave_out(request, body, error)
        if text is None:
            return None
        return Concession("images", text)

    def _give_up_reasoning(self, request: Request, complaint: str) -> Concession | None:
        """A signature holds for one account, and maybe one history, which a summary rewrites."""
        replies = {id(m): m for m in request.messages if isinstance(m, AssistantMessage)}
        replayed = any(m.opaque and self._is_own(m) for m in replies.values())
        if not (replayed and re.search(self.STALE, complaint, re.IGNORECASE)):
            return None
        self._stale = dict(replies)
        return Concession("reasoning", "refuses its earlier reasoning, so that is left out.")

    def _lower_limit(self, error: RejectionError) -> Concession | None:
        text = self.limit.lower(error)
        if text is None:
            return None
        return Concession(f"limit: {error.kind}", text)

    def _give_up_field(self, complaint: str) -> Concession | None:
        for name, wording in self.OPTIONAL.items():
            if name in self._endpoint.extra_body:
                continue  # it would be sent all the same
            if name in self._sent and re.search(wording or rf"\b{name}\b", complaint, re.I):
                if name == self.LEVEL_FIELD and self._level in _NEARER:
                    self._level = _NEARER[self._level]
                    asked = self._endpoint.thinking
                    return Concession(name, f"refuses thinking `{asked}`; using `{self._level}`.")
                self._refused.add(name)
                if name in _UNASKED_FIELDS:
                    return Concession(name, "")
                return Concession(name, f"refuses `{name}`, so it is no longer sent.")
        return None

    def _optional(self, fields: Json) -> Json:
        kept = {k: v for k, v in fields.items() if v is not None and k not in self._refused}
        self._sent.update(kept)
        return kept

    def _address(self, path: str, *endings: str, query: str = "") -> str:
        """`path` under the base URL, which may already end with it or with one of `endings`."""
        base, _, given = self._endpoint.base_url.partition("?")
        base = base.rstrip("/")
        for ending in (path, *endings):
            base = base.removesuffix(ending)
        query = "&".join(filter(None, (query, given)))
        return f"{base}{path}?{query}" if query else f"{base}{path}"

    def _set_limit(self, request: Request, required: bool = False) -> int | None:
        if self._vendor.sends_limit == "always":
            required = True
        if self._vendor.sends_limit == "if known" and self._endpoint.output_limit:
            required = True
        return self.limit.choose(request, required)

    def _thinking_budget(self, level: str) -> int:
        """Thinking counts against the limit, and a quarter of that is kept for the answer."""
        budget = _THINKING_BUDGETS[level]
        return min(budget, self.limit.sent * 3 // 4) if self.limit.sent else budget

    def _is_own(self, message: AssistantMessage) -> bool:
        """Whether its reasoning may be replayed: another model's is refused."""
        return message.model == self._endpoint.name and id(message) not in self._stale

    def _history(self, request: Request, lift_images: bool = True) -> Iterable[Message]:
        shown = self._images.shown(request)
        history = with_placeholders(repaired(request.messages), shown)
        return with_images_lifted(history) if shown and lift_images else history

    def _encode(self, messages: Iterable[Message], request: Request) -> list[tuple[Message, bytes]]:
        """Each message with its elements, joined by commas. Only one with images is done twice."""
        known, self._encoded = self._encoded, {}
        entries = []
        for message in messages:
            if not (entry := known.get(id(message))):
                entry = message, to_json(self._message(message, request.images))[1:-1].encode()
            if isinstance(message, AssistantMessage) or not message.images:
                self._encoded[id(message)] = entry
            entries.append(entry)
        return entries

    def _assemble(self, settings: Json, arrays: Mapping[str, Iterable[bytes]]) -> bytes:
        """Join `settings`, `arrays` whose elements are encoded already, and `extra_body`."""
        extra = self._endpoint.extra_body
        if extra and self.limit.sent:
            extra = with_limit(extra, self.limit.sent)
        parts = [to_json(merged(settings, extra)).encode()[:-1]]
        for name, elements in arrays.items():
            if name not in extra:
                parts.append(b',"%b":[%b]' % (name.encode(), b",".join(elements)))
        return b"".join([*parts, b"}"])


def cache_key(request: Request) -> str:
    """Return a key that is the same for all of a conversation, also when it is resumed."""
    opening = "".join([request.system, *(m.text[:1000] for m in request.messages[:1])])
    return hashlib.sha256(opening.encode(errors="replace")).hexdigest()[:32]


def in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def data_url(image: Image, data: bytes) -> str:
    return f"data:{image.media_type};base64,{in_base64(data)}"


def not_blank(text: str) -> str:
    return text if text.strip() else "(empty)"
