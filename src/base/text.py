"""These functions make text from users, models and tools safe to print, store or send."""

from __future__ import annotations

import json
import re

from .startup import lazy_regex

_ESCAPE_SEQUENCE = lazy_regex(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # CSI: colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # OSC and its kin: titles, clipboard, links
)
# Controls but tab and line feed, the overrides that reorder text, and lone surrogates.
_CONTROL = lazy_regex("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = lazy_regex("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def visible(text: str) -> str:
    """Spell out each control character, for when a person must see all of it."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def printable(text: str) -> str:
    """Return `text` in a form that a terminal shows, and does not take for commands."""
    return visible(_ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def well_formed(text: str) -> str:
    """Join split surrogate pairs and replace lone halves, so that the text can be encoded."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: object) -> str:
    """Return compact JSON that is valid UTF-8 and that no line splitter will cut."""
    text = _encode(value)
    if text.isascii():
        return text
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return well_formed(text)


def one_line(text: str, width: int = 200) -> str:
    """Fold white space, and cut the text to `width` characters."""
    line = " ".join(text[: width * 4].split())
    if len(line) <= width:
        return line
    return line[: width - 1] + "…"


def unified_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    import difflib

    lines = []
    for line in difflib.unified_diff(_lines(old), _lines(new), old_name, new_name):
        if not line.endswith("\n"):
            line += "\n\\ No newline at end of file\n"
        lines.append(line)
    return "".join(lines)


def _lines(text: str) -> list[str]:
    """Split only at line feeds, as git does. `str.splitlines` splits at much more."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def count(number: int, noun: str) -> str:
    """Return a phrase such as "1 file" or "1,200 files"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def human_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 100:
            return f"{size:.3g} {unit}"
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"
