"""Making a history that any provider accepts, whatever happened while it was written."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise

from attrs import evolve

from ...core.messages import (
    AssistantMessage,
    Image,
    Json,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)

UNSIGNED = "skip_thought_signature_validator"  # what Gemini takes for a call that it did not make

_LEFT_OUT = "[An image is left out here: it cannot be shown to you.]"
_CONTINUE = UserMessage("Continue.")
_NO_ANSWER = AssistantMessage("(no answer)")


def repaired(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call followed by its one result, in the order of the calls; nothing empty."""
    results = {m.call_id: m for m in messages if isinstance(m, ToolResult)}
    for message in messages:
        if isinstance(message, AssistantMessage):
            if message.text.strip() or message.calls:
                yield message
            for call in message.calls:
                yield results.get(call.id) or ToolResult(call.id, call.name, "No result.", "lost")
        elif not isinstance(message, ToolResult):
            yield message


def with_empty_replies_filled(messages: Sequence[Message]) -> list[Message]:
    """Put words in each empty reply that the user answered. Many templates demand alternation."""
    filled = list(messages)
    for index, (message, following) in enumerate(pairwise(messages)):
        if not isinstance(message, AssistantMessage) or message.stop == "interrupted":
            continue
        if isinstance(following, UserMessage) and not (message.calls or message.text.strip()):
            filled[index] = _NO_ANSWER
    return filled


def with_placeholders(messages: Iterable[Message], shown: Container[Image]) -> Iterator[Message]:
    """Words in place of each image that is not to be shown."""
    for message in messages:
        if isinstance(message, AssistantMessage) or not message.images:
            yield message
            continue
        kept = tuple(image for image in message.images if image in shown)
        lines = [message.text, *[_LEFT_OUT] * (len(message.images) - len(kept))]
        yield evolve(message, text="\n".join(lines), images=kept)


def with_images_lifted(messages: Iterable[Message]) -> Iterator[Message]:
    """The images of a run of results in a user message after it: few servers take them inside."""
    images: list[Image] = []
    for message in (*messages, None):
        if isinstance(message, ToolResult) and message.images:
            images += message.images
            message = evolve(message, images=())
        elif images and not isinstance(message, ToolResult):
            yield UserMessage("The images of the tool results above, in order:", tuple(images))
            images.clear()
        if message:
            yield message


def ending_with_user(messages: Iterable[Message]) -> list[Message]:
    """Some APIs refuse a history in which the model has the last word."""
    listed = list(messages)
    return [*listed, _CONTINUE] if listed and isinstance(listed[-1], AssistantMessage) else listed


def fitted_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def fitted_arguments(call: ToolCall) -> Json:
    """Servers parse the history too, and would fail on broken arguments for good."""
    try:
        return call.parsed()
    except ValueError:
        return {}


def fitted_id(id: str, accepted: re.Pattern[str]) -> str:
    """`id` if the provider accepts it, else nine characters that always stand for it."""
    if accepted.fullmatch(id):
        return id
    return hashlib.sha256(id.encode(errors="replace")).hexdigest()[:9]
