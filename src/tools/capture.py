"""A command's output in flat memory: its two ends for the model, the rest in a log."""

from __future__ import annotations

import codecs
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..base.text import human_size
from ..sandbox.policy.definition import size_text
from .screen import as_on_screen

# Drawing costs time for each byte, so only this much of each end of the output is drawn.
_SCREEN_BYTES = 256 << 10
_LIVE_BURST = 64_000
_LIVE_BYTES_A_SECOND = 64_000


class Logs(NamedTuple):
    folder: Path
    inside: str  # where the sandbox shows it

    def shown(self, path: Path) -> str:
        return f"{self.inside}/{path.name}"


class _Excerpt(NamedTuple):
    head: bytes
    left_out: int = 0
    tail: bytes = b""


class Capture:
    """Collects output, and gives at most `limit` bytes of it. The log is always verbatim."""

    def __init__(
        self, limit: int, logs: Logs | None, log_limit: int, as_screen: bool = False
    ) -> None:
        """With `as_screen`, the text is what a terminal would be left showing."""
        self.total = 0
        self.log_path: Path | None = None
        self._limit = limit
        self._logs = logs
        self._log_limit = log_limit
        self._as_screen = as_screen
        self._end_size = max(limit, _SCREEN_BYTES) if as_screen else limit
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = 0
        self._cached: _Excerpt | None = None
        self._log: BinaryIO | None = None
        self._logged = 0
        self._log_failure = ""

    @property
    def truncated(self) -> bool:
        return self._excerpt().left_out > 0

    def add(self, data: bytes) -> None:
        self._cached = None
        was_short = self.total <= self._limit
        self.total += len(data)
        has_room = self._logged < self._log_limit and not self._log_failure
        if self._logs and has_room and self.total > self._limit:
            unlogged = bytes(self._head) + data if was_short else data
            self._write_log(self._logs, unlogged[: self._log_limit - self._logged])

        room = self._end_size - len(self._head)
        self._head += data[:room]
        if len(data) > room:
            self._tail.append(data[room:])
            self._tail_size += len(data) - room
            while self._tail_size - len(self._tail[0]) >= self._end_size:
                self._tail_size -= len(self._tail.popleft())

    def close(self) -> None:
        if self._log:
            self._log.close()

    def text(self) -> str:
        excerpt = self._excerpt()
        head = excerpt.head.decode(errors="replace")
        if not excerpt.left_out:
            return head
        tail = excerpt.tail.decode(errors="replace")
        return f"{head}\n[{human_size(excerpt.left_out)} left out. {self._describe_log()}]\n{tail}"

    def _excerpt(self) -> _Excerpt:
        if self._cached is None:
            self._cached = self._make_excerpt()
        return self._cached

    def _make_excerpt(self) -> _Excerpt:
        draw = as_on_screen if self._as_screen else bytes
        head = bytes(self._head)
        tail = b"".join(self._tail)[-self._end_size :]
        dropped = self.total - len(head) - len(tail)
        half = self._limit // 2
        if not dropped:
            whole = draw(head + tail)
            if len(whole) <= self._limit:
                return _Excerpt(whole)
            return _Excerpt(whole[:half], len(whole) - 2 * half, whole[-half:])
        head = draw(head)
        tail = draw(tail)
        cut = len(head[half:]) + len(tail[:-half])
        return _Excerpt(head[:half], dropped + cut, tail[-half:])

    def _describe_log(self) -> str:
        if self._log_failure:
            return f"The log could not be written: {self._log_failure}"
        if not self._logs or not self.log_path:
            return "No log is kept"
        where = self._logs.shown(self.log_path)
        if self._logged < self.total:
            return f"The first {size_text(self._logged)} ([limits] log) are in {where}"
        return f"All of it is in {where}"

    def _write_log(self, logs: Logs, data: bytes) -> None:
        try:
            if self._log is None:
                path = logs.folder / f"{os.urandom(4).hex()}.log"
                self._log, self.log_path = path.open("xb", buffering=0), path
            self._logged += self._log.write(data)
        except OSError as error:
            self._log_failure = str(error.strerror)


class LiveOutput:
    """Passes output on to watchers at a rate that they can bear, and counts what it skips."""

    def __init__(self, show: Callable[[str, str, int], None]) -> None:
        self._show = show
        self._allowance, self._then = float(_LIVE_BURST), time.monotonic()
        self._skipped = {"stdout": 0, "stderr": 0}
        make = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: make("replace") for stream in self._skipped}

    def add(self, stream: str, data: bytes) -> None:
        now = time.monotonic()
        earned = (now - self._then) * _LIVE_BYTES_A_SECOND
        self._allowance, self._then = min(self._allowance + earned, _LIVE_BURST), now
        # In a flood, wait for a piece that is worth an event.
        size = int(self._allowance) if self._allowance >= min(len(data), _LIVE_BURST / 8) else 0
        if shown := data[:size]:
            self._allowance -= len(shown)
            self._emit(stream, self._decoders[stream].decode(shown))
        if len(shown) < len(data):
            self._skipped[stream] += len(data) - len(shown)
            self._decoders[stream].reset()

    def close(self) -> None:
        for stream, decoder in self._decoders.items():
            self._emit(stream, decoder.decode(b"", final=True))

    def _emit(self, stream: str, text: str) -> None:
        if text or self._skipped[stream]:
            self._show(stream, text, self._skipped[stream])
            self._skipped[stream] = 0
