"""This module has the base class of all decoders, which turn a reply's events into a message."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable

from attrs import evolve

from ...base.text import one_line, well_formed
from ...core.messages import CHARACTERS_PER_TOKEN, AssistantMessage, Json, Tokens, ToolCall
from ...core.model import ModelError, ReplyListener
from .stops import ReplyEnd, stop_for
from .text_buffer import TextBuffer
from .think_tags import ThinkTagSplitter

# This limits text, thinking and arguments together. It is about a million tokens.
MAX_REPLY_CHARACTERS = 4_000_000
# This limits whatever else a decoder keeps: signatures, calls' names, and copies to send back.
_MAX_OVERHEAD_CHARACTERS = 4 * MAX_REPLY_CHARACTERS

_parse_json = json.JSONDecoder().decode
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


class Decoder(ABC):
    """A decoder turns the events of one reply into a message. It does no I/O.

    Call `feed` as events come, which passes their text to the listener, and then `result`.

    A subclass reads its API's events into `_text`, `_thinking`, `_arguments`, `_tokens` and
    `_stop`. It need not check an event's shape: an error that a wrong shape causes is reported as
    a malformed event.
    """

    def __init__(
        self,
        model: str,
        listener: ReplyListener,
        to_error: Callable[[str], ModelError],
        output_limit: int | None = None,
    ) -> None:
        """`to_error` turns the text of an error event into the error to raise."""
        self.done = False  # whether no more events are wanted
        self.size = 0  # the characters of text, thinking and arguments so far
        self._overhead = 0  # the characters of everything else that is kept
        self._is_too_long = False
        self._model = model
        self._listener = listener
        self._to_error = to_error
        self._output_limit = output_limit  # in tokens, as the request stated it

        self._answer: list[str] = []
        self._thoughts: list[str] = []
        self._think_tags = ThinkTagSplitter(self._add_answer, self._add_thought)
        self._text = TextBuffer(self._think_tags.feed)
        self._thinking = TextBuffer(self._add_thought)
        self._arguments = TextBuffer(self._add_arguments)
        self._opaque: Json = {}  # what the encoder must send back with this reply
        self._stop: ReplyEnd | None = None  # is None until the server says why the reply ended
        self._refusal_reason = ""
        self._tokens = Tokens()
        self._set_up()

    @abstractmethod
    def _set_up(self) -> None:
        """Set up the subclass's own state."""

    @abstractmethod
    def _on_event(self, event: Json, raw: str) -> None:
        """Read one event. `raw` is its text as it came."""

    @abstractmethod
    def _finish(self) -> list[ToolCall]:
        """Complete `_opaque`, and return the reply's calls."""

    def feed(self, events: list[bytes]) -> None:
        """Read the data of some server-sent events. Raises ModelError."""
        try:
            for event in events:
                if event == b"[DONE]":
                    self.done = True
                elif event and not self.done:
                    raw = event.decode(errors="replace")
                    self._on_event(_parse_json(raw), raw)
            self._flush()
        except _MALFORMED as error:
            raise self._malformed_error(error) from error

    def result(self) -> tuple[AssistantMessage, Tokens]:
        """Return the whole reply. Raises ModelError if it broke off or was refused."""
        if self._is_too_long:
            return self._truncated_result()
        stop = self._stop
        if stop is None:
            text = f"{self._model} broke off in the middle of a reply. Try again later."
            raise ModelError("network", text, retryable=True)
        if stop == "refusal":
            raise self._refusal_error()

        calls = self._finish_calls()
        if self._is_too_long:  # a reply that was sent whole has only now been counted
            return self._truncated_result()
        self._think_tags.finish()
        message = AssistantMessage(
            text="".join(self._answer),
            thinking="".join(self._thoughts),
            calls=tuple(calls),
            stop=stop,
            model=self._model,
            opaque=self._opaque,
        )
        return message, self._tokens

    def _note_stop(self, reason: str) -> None:
        """Take the server's reason for ending the reply. Raises ModelError if it is a failure."""
        stop = stop_for(reason, self._model)
        # A gateway may close every stream with "stop", after the real reason.
        if stop != "end" or self._stop is None:
            self._stop = stop

    def _finish_calls(self) -> list[ToolCall]:
        """Pass on the last of the reply, and return its calls."""
        try:
            calls = [_well_formed_call(call) for call in self._finish()]
            if not self._arguments.has_begun():  # the server sent the calls whole
                self._arguments.pending.extend(call.arguments for call in calls)
            self._flush(is_last=True)
        except _MALFORMED as error:
            raise self._malformed_error(error) from error
        if self._stop != "end" and calls and not calls[-1].arguments.strip():
            # The reply was cut before these arguments. Make them invalid, or the call would run.
            calls[-1] = evolve(calls[-1], arguments="{")
        return calls

    def _truncated_result(self) -> tuple[AssistantMessage, Tokens]:
        """Return a reply that was too long, without its calls: any of them may be incomplete."""
        self._think_tags.finish()
        self._listener.notice(
            f"{self._model} wrote a reply of over {MAX_REPLY_CHARACTERS:,} characters, "
            "so the rest of it and its calls were dropped."
        )
        message = AssistantMessage(
            text="".join(self._answer),
            thinking="".join(self._thoughts),
            stop="length",
            model=self._model,
        )
        completion = max(self._tokens.completion, self.size // CHARACTERS_PER_TOKEN)
        return message, evolve(self._tokens, completion=completion)

    def _flush(self, is_last: bool = False) -> None:
        for buffer in (self._thinking, self._text, self._arguments):
            if buffer.pending:
                self.size += buffer.flush(MAX_REPLY_CHARACTERS - self.size, is_last)
        if self.size > MAX_REPLY_CHARACTERS or self._overhead > _MAX_OVERHEAD_CHARACTERS:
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

    def _refusal_error(self) -> ModelError:
        cause = f"{self._model}'s content filter stopped the reply"
        if self._refusal_reason:
            cause += f" ({one_line(self._refusal_reason, 300).rstrip('.')})"
        return ModelError("refusal", f"{cause}. Reword it.")

    def _malformed_error(self, error: Exception) -> ModelError:
        # The error's own words are left out: they may quote the event, which may quote the key.
        problem = f"{self._model} sent a malformed event ({type(error).__name__}). Check the API."
        return ModelError("protocol", problem, retryable=True)


def as_arguments(value: object) -> str:
    """Return a call's arguments as JSON text, whether the server sent text or an object."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _well_formed_call(call: ToolCall) -> ToolCall:
    return ToolCall(
        id=well_formed(call.id),
        name=well_formed(call.name),
        arguments=well_formed(call.arguments),
        opaque=call.opaque,
    )
