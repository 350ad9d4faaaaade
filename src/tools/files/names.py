"""This module finds files whose names look like the one that the model wrote.

Unicode spells `é` as one code point (NFC) or as two (NFD, as macOS stores it). Linux treats those
as different names, and a model can neither see nor choose the difference.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable

from ...sandbox.files import Files

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def stored_spelling(files: Files, path: str) -> str:
    """Return `path` with each name in the Unicode form that it has on disk, if it is there."""
    if path.isascii():
        return path
    return _respell(files, path, composed)


def look_alike(files: Files, path: str) -> str | None:
    """Return an existing path that differs only as a no-break space or a curly quote does."""
    similar = _respell(files, path, _appearance)
    if similar != path and _exists(files, similar):
        return similar
    return None


def _appearance(name: str) -> str:
    return unicodedata.normalize("NFKC", name).translate(_PLAIN_QUOTES)


def _exists(files: Files, path: str) -> bool:
    try:
        files.stat(path)
    except OSError:
        return False
    return True


def _respell(files: Files, path: str, simplify: Callable[[str], str]) -> str:
    """Replace each name in `path` that does not exist with one that simplifies to the same."""
    names = path.split("/")
    for index, name in enumerate(names):
        parents = names[:index]
        if not name or _exists(files, "/".join([*parents, name])):
            continue
        try:
            with files.folder("/".join([*parents, "."])) as folder:
                entries = os.listdir(folder)
        except OSError:
            break  # the tool meets the same error, and explains it
        wanted = simplify(name)
        matches = [entry for entry in entries if simplify(entry) == wanted]
        if not matches or name in matches:
            break
        names[index] = min(matches)
    return "/".join(names)
