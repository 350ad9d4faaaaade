"""This module gathers streamed text, so that the deltas of one read are passed on as one."""

from __future__ import annotations

from collections.abc import Callable

from ...base.text import well_formed

_FIRST_HIGH_SURROGATE = "\ud800"
_LAST_HIGH_SURROGATE = "\udbff"


class TextBuffer:
    """This holds pieces of text until they are flushed.

    A decoder appends to `pending` directly, because a method call for each delta would be slow.
    """

    def __init__(self, emit: Callable[[str], None]) -> None:
        self.pending: list[str] = []
        self._emit = emit
        self._has_emitted = False

    def has_begun(self) -> bool:
        return self._has_emitted or any(self.pending)

    def start_paragraph(self) -> None:
        """Separate what comes next from what has come, if anything has."""
        if self.has_begun():
            self.pending.append("\n\n")

    def flush(self, room: int, is_last: bool) -> int:
        """Pass on at most `room` characters, and return how many there were in all."""
        text = "".join(self.pending)
        self.pending.clear()
        if not is_last and _FIRST_HIGH_SURROGATE <= text[-1:] <= _LAST_HIGH_SURROGATE:
            self.pending.append(text[-1])  # half of a surrogate pair waits for its other half
            text = text[:-1]
        text = well_formed(text)
        if text and room > 0:
            self._has_emitted = True
            self._emit(text[:room])
        return len(text)
