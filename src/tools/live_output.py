"""This module shows a running command's output to watchers, at a rate that they can bear."""

from __future__ import annotations

import codecs
import time
from collections.abc import Callable

_STREAMS = ("stdout", "stderr")
_BYTES_A_SECOND = 64_000
_BURST_BYTES = 64_000
_MIN_PIECE_BYTES = 8_000  # in a flood, a smaller piece is not worth an event


class LiveOutput:
    """This passes output on through a token bucket, and counts the bytes that it skips."""

    def __init__(self, show: Callable[[str, str, int], None]) -> None:
        """`show` takes the stream, the text, and how many bytes were skipped before it."""
        self._show = show
        self._allowance = float(_BURST_BYTES)
        self._refilled_at = time.monotonic()
        self._skipped = dict.fromkeys(_STREAMS, 0)
        new_decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: new_decoder(errors="replace") for stream in _STREAMS}

    def add(self, stream: str, data: bytes) -> None:
        self._refill()
        decoder = self._decoders[stream]
        shown = b""
        if self._allowance >= min(len(data), _MIN_PIECE_BYTES):
            shown = data[: int(self._allowance)]
        if shown:
            self._allowance -= len(shown)
            self._emit(stream, decoder.decode(shown))
        if len(shown) < len(data):
            self._skipped[stream] += len(data) - len(shown)
            decoder.reset()  # it may hold the start of a character whose end is skipped

    def close(self) -> None:
        for stream, decoder in self._decoders.items():
            self._emit(stream, decoder.decode(b"", final=True))

    def _refill(self) -> None:
        now = time.monotonic()
        earned = (now - self._refilled_at) * _BYTES_A_SECOND
        self._allowance = min(self._allowance + earned, _BURST_BYTES)
        self._refilled_at = now

    def _emit(self, stream: str, text: str) -> None:
        if text or self._skipped[stream]:
            self._show(stream, text, self._skipped[stream])
            self._skipped[stream] = 0
