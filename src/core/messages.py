"""A conversation, in a form that belongs to no provider."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from attrs import Factory

from ..base.values import frozen

Json = dict[str, Any]

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1200
_MAX_DEPTH = 64


@frozen
class ToolCall:
    id: str  # unique in its session
    name: str
    arguments: str  # as the model wrote them: they may not be JSON
    opaque: Json = Factory(dict)  # replayed, untouched, to the model that sent it

    def parsed(self) -> Json:
        """Raises ValueError unless the arguments are a JSON object."""
        return finite_json(self.arguments.strip() or "{}")

    def has_valid_arguments(self) -> bool:
        try:
            self.parsed()
        except ValueError:
            return False
        return True

    def shown(self) -> Json:
        """The arguments for an event, whatever the model wrote."""
        try:
            return self.parsed()
        except ValueError:
            return {"unparsed": self.arguments}


def finite_json(text: str) -> Json:
    """A JSON object that can be written again: NaN and 1e999 cannot. Raises ValueError."""
    try:
        value = json.loads(text, parse_constant=_refuse, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, not {type(value).__name__}")
    if _is_deep(value, _MAX_DEPTH):
        raise ValueError("it is nested too deeply")
    return value


def _is_deep(value: object, room: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room < 0 or any(_is_deep(item, room - 1) for item in inner)


def _refuse(number: str) -> NoReturn:
    raise ValueError(f"{number} is not a finite number")


def _finite(number: str) -> float:
    return float(number) if abs(float(number)) != float("inf") else _refuse(number)


@frozen
class Image:
    digest: str  # of an artifact
    media_type: str


@frozen
class UserMessage:
    text: str
    images: tuple[Image, ...] = ()
    is_request: bool = False  # the user wrote it, and not Oarlock


@frozen
class AssistantMessage:
    text: str = ""
    thinking: str = ""
    calls: tuple[ToolCall, ...] = ()
    # Why it ended: "end" (the model finished), "length" (at the output limit), "paused" (the
    # server wants to be asked again), "unknown" (for a reason that we do not know) or
    # "interrupted" (by the user).
    stop: str = "end"
    model: str = ""  # PROVIDER/ID of its author
    opaque: Json = Factory(dict)


@frozen
class ToolResult:
    call_id: str
    name: str
    text: str
    error: str | None = None  # a word for what went wrong, such as "denied"
    details: Json = Factory(dict)  # for the tool_end event; the model does not see them
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolResult


@frozen
class Tokens:
    prompt: int = 0
    completion: int = 0
    cached: int = 0  # the part of `prompt` that the provider had cached
    cache_write: int = 0  # the part of `prompt` that it put in its cache, at a price of its own
    billed: float | None = None  # what the provider charged for one request in US dollars, if said

    def __add__(self, other: Tokens) -> Tokens:
        return Tokens(
            self.prompt + other.prompt,
            self.completion + other.completion,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
        )


def estimate_tokens(message: Message) -> int:
    size, images = len(message.text), 0
    if isinstance(message, AssistantMessage):
        size += sum(len(call.name) + len(call.arguments) for call in message.calls)
    else:
        images = len(message.images)
    return 4 + size // CHARACTERS_PER_TOKEN + images * _TOKENS_PER_IMAGE
