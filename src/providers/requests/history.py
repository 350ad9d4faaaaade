"""This module makes a history that any provider accepts, whatever happened as it was written."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Container, Iterable, Iterator, Sequence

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

# Gemini takes this as the signature of a call that it did not make.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"

_MAX_NAME_LENGTH = 64
_HASHED_ID_LENGTH = 9  # Mistral takes no other length
_LEFT_OUT = "[An image is left out here: it cannot be shown to you.]"
_LIFTED = "The images of the tool results above, in order:"
_CONTINUE = UserMessage("Continue.")
_NO_ANSWER = AssistantMessage("(no answer)")


def repaired(messages: Sequence[Message]) -> Iterator[Message]:
    """Follow each reply with one result for each call, in order. Leave out empty replies."""
    results = {message.call_id: message for message in messages if isinstance(message, ToolResult)}
    for message in messages:
        if isinstance(message, AssistantMessage):
            if message.calls or message.text.strip():
                yield message
            for call in message.calls:
                yield results.get(call.id) or ToolResult(call.id, call.name, "No result.", "lost")
        elif not isinstance(message, ToolResult):
            yield message


def _is_empty(reply: AssistantMessage) -> bool:
    return not reply.calls and not reply.text.strip()


def with_empty_replies_filled(messages: Sequence[Message]) -> list[Message]:
    """Put words in each empty reply that the user answered. Many templates demand alternation."""
    filled = list(messages)
    for index, message in enumerate(messages):
        if index == 0 or not isinstance(message, UserMessage):
            continue
        reply = messages[index - 1]
        if isinstance(reply, AssistantMessage) and reply.stop != "interrupted" and _is_empty(reply):
            filled[index - 1] = _NO_ANSWER
    return filled


def with_placeholders(messages: Iterable[Message], shown: Container[Image]) -> Iterator[Message]:
    """Put words in place of each image that is not to be shown."""
    for message in messages:
        if isinstance(message, AssistantMessage) or not message.images:
            yield message
            continue
        kept = tuple(image for image in message.images if image in shown)
        lines = [message.text]
        lines += [_LEFT_OUT for image in message.images if image not in shown]
        yield evolve(message, text="\n".join(lines), images=kept)


def with_images_lifted(messages: Iterable[Message]) -> Iterator[Message]:
    """Move the images of each run of tool results into a user's message after that run.

    Few servers take an image inside a result.
    """
    lifted: list[Image] = []
    for message in messages:
        if isinstance(message, ToolResult):
            if message.images:
                lifted += message.images
                message = evolve(message, images=())
        elif lifted:
            yield UserMessage(_LIFTED, tuple(lifted))
            lifted.clear()
        yield message
    if lifted:
        yield UserMessage(_LIFTED, tuple(lifted))


def ending_with_user(messages: Iterable[Message]) -> list[Message]:
    """Add a user's message if the model spoke last, since some APIs refuse such a history."""
    history = list(messages)
    if history and isinstance(history[-1], AssistantMessage):
        history.append(_CONTINUE)
    return history


def fitted_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_MAX_NAME_LENGTH] or "unnamed"


def fitted_arguments(call: ToolCall) -> Json:
    """Return a call's arguments, or none if they are broken.

    Servers parse the history too, so broken arguments would fail every later request.
    """
    try:
        return call.parsed()
    except ValueError:
        return {}


def fitted_arguments_text(call: ToolCall) -> str:
    """Return `fitted_arguments` as JSON, spelt as the model wrote it."""
    if fitted_arguments(call):
        return call.arguments
    return "{}"


def fitted_id(id: str, accepted: re.Pattern[str]) -> str:
    """Return `id` if the provider accepts it, or else a hash that always stands for it."""
    if accepted.fullmatch(id):
        return id
    return hashlib.sha256(id.encode(errors="replace")).hexdigest()[:_HASHED_ID_LENGTH]
