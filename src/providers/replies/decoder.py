"""What decoding a streamed reply is in every API. Decoders are pure: events in, a message out."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import cast

from attrs import evolve

from ...base.text import one_line, well_formed
from ...core.messages import (
    CHARACTERS_PER_TOKEN,
    AssistantMessage,
    Json,
    StopReason,
    Tokens,
    ToolCall,
)
from ...core.model import ModelError, ReplyListener
from .stops import stop_for
from .think_tags import ThinkTagSplitter

# Of text, thinking and arguments together. It is about a million tokens.
MAX_REPLY_CHARACTERS = 4_000_000
# Of what else a decoder keeps: signatures, the heads of calls, and copies to send back.
_MAX_KEPT_CHARACTERS = 4 * MAX_REPLY_CHARACTERS

_decode = json.JSONDecoder().decode
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


class TextStream:
    """Pieces of text, passed on in runs. Half a surrogate pair waits for the other half."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self.fresh: list[str] = []
        self._emit = emit
        self._has_emitted = False

    def has_begun(self) -> bool:
        return self._has_emitted or any(self.fresh)

    def flush(self, room: int, last: bool) -> int:
        """Pass on at most `room` characters, and return how many there were in all."""
        text = "".join(self.fresh)
        self.fresh.clear()
        if not last and "\ud800" <= text[-1:] <= "\udbff":
            self.fresh.append(text[-1])
            text = text[:-1]
        text = well_formed(text)
        if text and room > 0:
            self._has_emitted = True
            self._emit(text[:room])
        return len(text)

    def paragraph(self) -> None:
        """Keep what comes next apart from what has come."""
        if self.has_begun():
            self.fresh.append("\n\n")


class Decoder(ABC):
    """Turns the events of one reply into a message, and tells the listener as they come."""

    def __init__(
        self,
        model: str,
        listener: ReplyListener,
        fail: Callable[[str], ModelError],
        limit: int | None = None,
    ) -> None:
        """`fail` turns an error event into the error to raise. `limit` is of output tokens."""
        self.done = False
        self.size = 0  # the characters of text, thinking and arguments so far
        self._kept = 0  # the characters of everything else that is held
        self._is_too_long = False
        self._model = model
        self._listener = listener
        self._fail = fail
        self._limit = limit
        self._answer: list[str] = []
        self._thoughts: list[str] = []
        self._tags = ThinkTagSplitter(self._add_answer, self._add_thought)
        self._text = TextStream(self._tags.feed)
        self._thinking = TextStream(self._add_thought)
        self._arguments = TextStream(self._add_arguments)
        self._opaque: Json = {}
        self._stop = ""  # what `stop_for` gave, once the server has said that it is done
        self._refusal_reason = ""
        self._tokens = Tokens()
        self._begin()

    @abstractmethod
    def _begin(self) -> None:
        """Set up the API's own state."""

    @abstractmethod
    def _event(self, event: Json, text: str) -> None:
        """Take one event, given also as it came. A wrong shape may raise what it will."""

    @abstractmethod
    def _finish(self) -> list[ToolCall]:
        """Complete `_opaque`, and give the calls."""

    def feed(self, events: list[bytes]) -> None:
        try:
            for event in events:
                if event == b"[DONE]":
                    self.done = True
                elif event and not self.done:
                    text = event.decode(errors="replace")
                    self._event(_decode(text), text)
            self._flush()
        except _MALFORMED as error:
            raise self._malformed(error) from error

    def result(self) -> tuple[AssistantMessage, Tokens]:
        calls: list[ToolCall] = []
        if not self._is_too_long:
            calls = self._complete()
        self._tags.finish()
        text = "".join(self._answer)
        thinking = "".join(self._thoughts)
        if self._is_too_long:
            return self._cut_reply(text, thinking)
        message = AssistantMessage(
            text, thinking, tuple(calls), cast(StopReason, self._stop), self._model, self._opaque
        )
        return message, self._tokens

    def _complete(self) -> list[ToolCall]:
        """Check that the reply ended, pass on the last of it, and return its calls."""
        if not self._stop:
            text = f"{self._model} broke off in the middle of a reply. Try again later."
            raise ModelError("network", text, retryable=True)
        if self._stop == "refusal":
            raise self._refused()
        try:
            calls = [
                ToolCall(well_formed(c.id), well_formed(c.name), well_formed(c.arguments), c.opaque)
                for c in self._finish()
            ]
            if not self._arguments.has_begun():  # the server sent the calls whole
                self._arguments.fresh.extend(call.arguments for call in calls)
            self._flush(last=True)
        except _MALFORMED as error:
            raise self._malformed(error) from error
        if self._stop != "end" and calls and not calls[-1].arguments.strip():
            calls[-1] = evolve(calls[-1], arguments="{")  # or a call cut before them would run
        return calls

    def _cut_reply(self, text: str, thinking: str) -> tuple[AssistantMessage, Tokens]:
        """Keep no call of a reply that was too long, since any of them may be incomplete."""
        self._listener.notice(
            f"{self._model} wrote a reply of over {MAX_REPLY_CHARACTERS:,} characters, "
            "so the rest of it and its calls were dropped."
        )
        completion = max(self._tokens.completion, self.size // CHARACTERS_PER_TOKEN)
        message = AssistantMessage(text, thinking, stop="length", model=self._model)
        return message, evolve(self._tokens, completion=completion)

    def _flush(self, last: bool = False) -> None:
        for pending in (self._thinking, self._text, self._arguments):
            if pending.fresh:
                self.size += pending.flush(MAX_REPLY_CHARACTERS - self.size, last)
        if self.size > MAX_REPLY_CHARACTERS or self._kept > _MAX_KEPT_CHARACTERS:
            self._is_too_long = True
            self.done = True

    def _add_answer(self, piece: str) -> None:
        self._answer.append(piece)
        self._listener.text(piece)

    def _add_thought(self, piece: str) -> None:
        self._thoughts.append(piece)
        self._listener.thinking(piece)

    def _add_arguments(self, piece: str) -> None:
        self._listener.arguments(piece)

    def _note_stop(self, reason: str) -> None:
        stop = stop_for(reason, self._model)
        # A gateway may close every stream with "stop", after the real reason.
        if stop != "end" or not self._stop:
            self._stop = stop

    def _refused(self) -> ModelError:
        cause = f"{self._model}'s content filter stopped the reply"
        if self._refusal_reason:
            cause += f" ({one_line(self._refusal_reason, 300).rstrip('.')})"
        return ModelError("refusal", f"{cause}. Reword it.")

    def _malformed(self, error: Exception) -> ModelError:
        # Not the error's own words: they may quote the event, and that may quote the key.
        problem = f"{self._model} sent a malformed event ({type(error).__name__}). Check the API."
        return ModelError("protocol", problem, retryable=True)


def counted(usage: Json | None, name: str) -> int:
    return int((usage or {}).get(name) or 0)


def billed(usage: Json) -> float | None:
    """Return what a request cost in US dollars, if `usage` says so as OpenRouter's does."""
    parts = [usage.get("cost")]
    if usage.get("is_byok"):  # then `cost` is only OpenRouter's fee
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    total = 0.0
    for part in parts:
        if not isinstance(part, int | float) or not 0 <= part < math.inf:
            return None
        total += part
    return total


def as_arguments(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
