"""This module turns a file's bytes into text, and new text back into that file's form.

Nothing is guessed. A file is UTF-8 unless a byte order mark declares another encoding.
"""

from __future__ import annotations

import codecs
import re
from typing import NamedTuple

SNIFF_BYTES = 8192
MAX_WIDE_BYTES = 32 << 20  # a UTF-16 or UTF-32 file is decoded whole

# The mark of UTF-32-LE begins with that of UTF-16-LE, so it must come first.
_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def declared_encoding(head: bytes) -> tuple[str, bytes]:
    """Return the encoding of a file that begins with `head`, and its byte order mark."""
    for mark, encoding in _ENCODING_BY_MARK.items():
        if head.startswith(mark):
            return encoding, mark
    return "utf-8", b""


def is_wide(head: bytes) -> bool:
    """Say whether the file declares UTF-16 or UTF-32."""
    encoding, _ = declared_encoding(head)
    return encoding != "utf-8"


def is_binary(head: bytes) -> bool:
    return b"\0" in head[:SNIFF_BYTES] and not is_wide(head)


def has_undecoded_bytes(text: str) -> bool:
    return not text.isascii() and _UNDECODED_BYTE.search(text) is not None


class DecodedFile(NamedTuple):
    """This is a decoded file. A byte that is not UTF-8 is kept in it as a lone surrogate."""

    text: str
    encoding: str
    mark: bytes  # its byte order mark, if it has one

    @classmethod
    def decode(cls, data: bytes) -> DecodedFile:
        encoding, mark = declared_encoding(data)
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        return cls(data[len(mark) :].decode(encoding, errors), encoding, mark)

    @property
    def has_unknown_encoding(self) -> bool:
        return not self.mark and has_undecoded_bytes(self.text)

    def encode(self, text: str) -> bytes:
        """Return `text` with this file's encoding and byte order mark."""
        return self.mark + text.encode(self.encoding, "surrogateescape")


def with_line_ends_of(old: str, new: str) -> str:
    """Return `new` with the line ends of `old`, unless it spells out CRLF itself.

    Where `old` mixes both kinds, a line that stays keeps its own, and others get the commoner.
    """
    crlf_count = old.count("\r\n")
    if not crlf_count or "\r\n" in new:
        return new
    lf_count = old.count("\n") - crlf_count
    if not lf_count:
        return new.replace("\n", "\r\n")
    usual = "\r\n" if crlf_count > lf_count else "\n"
    *old_lines, _ = old.split("\n")
    end_by_line = {}
    for line in old_lines:
        if line.endswith("\r"):
            end_by_line[line.removesuffix("\r")] = "\r\n"
        else:
            end_by_line[line] = "\n"
    *new_lines, unfinished = new.split("\n")
    finished = [line + end_by_line.get(line, usual) for line in new_lines]
    return "".join(finished) + unfinished
