"""This module splits a stream of server-sent events into each event's data.

Lines are split as bytes, because text splitters also cut at U+2028, which JSON may hold raw.
"""

from __future__ import annotations

from ...core.model import ModelError

MAX_EVENT_BYTES = 16 << 20

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventSplitter:
    """This takes a response's body in chunks that may be cut anywhere, and gives whole events."""

    def __init__(self) -> None:
        self._partial_line: list[bytes] = []
        self._data_lines: list[bytes] = []  # of the event that has not ended yet
        self._held_bytes = 0  # is about the size of those two
        self._ended_with_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that `chunk` completes. Raises ModelError."""
        if not chunk:
            return []
        if self._ended_with_cr or b"\r" in chunk:
            chunk = self._normalize_line_endings(chunk)
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines:
            self._partial_line.append(lines[0])
            lines[0] = b"".join(self._partial_line).removeprefix(_BYTE_ORDER_MARK)
            self._partial_line.clear()
        self._partial_line.append(rest)

        events = []
        data_lines = self._data_lines
        for line in lines:
            if line.startswith(b"data:"):
                data_lines.append(line.removeprefix(b"data:").removeprefix(b" "))
            elif not line and data_lines:
                events.append(b"\n".join(data_lines))
                data_lines.clear()

        if lines and not data_lines:
            self._held_bytes = len(rest)
        elif events:
            self._held_bytes = len(rest) + sum(map(len, data_lines))
        else:
            self._held_bytes += len(chunk)
        if self._held_bytes > MAX_EVENT_BYTES:
            raise ModelError(
                "protocol", "the server sent an event of over 16 MiB. Check the base URL."
            )
        return events

    def finish(self) -> list[bytes]:
        """Return the last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n")

    def _normalize_line_endings(self, chunk: bytes) -> bytes:
        if self._ended_with_cr:  # a CRLF may have been cut in two
            chunk = chunk.removeprefix(b"\n")
        self._ended_with_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
