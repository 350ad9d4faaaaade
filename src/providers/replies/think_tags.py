"""This module separates thinking that is sent as text, between <think> tags.

Servers do that when they have no parser for a model's reasoning.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, assert_never

_OPEN = "<think>"
_CLOSE = "</think>"
_MAX_LEADING_SPACE = 64


class ThinkTagSplitter:
    """This sorts streamed text into thinking and answer. Only a tag that opens a reply counts."""

    def __init__(self, answer: Callable[[str], None], thinking: Callable[[str], None]) -> None:
        self._answer = answer
        self._thinking = thinking
        self._state: Literal["start", "thinking", "closed", "answer"] = "start"
        self._held = ""  # what may yet turn out to be a tag

    def feed(self, text: str) -> None:
        if self._state == "answer":
            self._answer(text)
            return
        text = self._held + text
        self._held = ""
        if self._state == "start":
            self._look_for_opening(text)
        elif self._state == "thinking":
            self._look_for_closing(text)
        elif self._state == "closed":
            self._skip_space(text)
        else:
            assert_never(self._state)

    def finish(self) -> None:
        """Pass on what was held back, now that it cannot become a tag."""
        if not self._held:
            return
        if self._state == "thinking":
            self._thinking(self._held)
        else:
            self._answer(self._held)
        self._held = ""

    def _look_for_opening(self, text: str) -> None:
        stripped = text.lstrip()
        if stripped.startswith(_OPEN):
            self._state = "thinking"
            self._look_for_closing(stripped.removeprefix(_OPEN))
        elif _OPEN.startswith(stripped) and len(text) - len(stripped) <= _MAX_LEADING_SPACE:
            self._held = text
        else:
            self._state = "answer"
            self._answer(text)

    def _look_for_closing(self, text: str) -> None:
        thought, closing, rest = text.partition(_CLOSE)
        last_tag = thought.rfind("<")
        if not closing and last_tag >= 0 and _CLOSE.startswith(thought[last_tag:]):
            self._held = thought[last_tag:]
            thought = thought[:last_tag]
        if thought:
            self._thinking(thought)
        if closing:
            self._state = "closed"
            self._skip_space(rest)

    def _skip_space(self, text: str) -> None:
        text = text.lstrip()
        if text:
            self._state = "answer"
            self._answer(text)
