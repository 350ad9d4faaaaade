"""Server-sent events: bytes in, each event's data out.

Lines are split as bytes. Text splitters also cut at U+2028, which JSON may hold raw.
"""

from __future__ import annotations

from ...core.model import ModelError

MAX_EVENT_BYTES = 16 << 20


class EventSplitter:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._held = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        after_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        if after_cr:
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._partial, lines[0]]).removeprefix(b"\xef\xbb\xbf")
            self._partial.clear()
        self._partial.append(rest)
        events, data = [], self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
            elif not line and data:
                events.append(b"\n".join(data))
                data.clear()
        self._held = self._held + len(chunk) if data or not lines else len(rest)
        self._held = len(rest) + sum(map(len, data)) if events else self._held
        if self._held > MAX_EVENT_BYTES:
            raise ModelError(
                "protocol", "the server sent an event of over 16 MiB. Check the base URL."
            )
        return events

    def finish(self) -> list[bytes]:
        """The last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n")
