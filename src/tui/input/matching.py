"""This module matches what is typed against candidates, and lists paths to be candidates."""

from __future__ import annotations

import heapq
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...sandbox.files import Files
from ...sandbox.walk import Walk

_MAX_MATCHES = 50
_MAX_PATHS = 100_000
_MAX_WALK_SECONDS = 3
_PHRASE_OR_WORD = re.compile(r'"([^"]*)"?|(\S+)')


def fuzzy_matches(query: str, candidates: Iterable[str]) -> list[str]:
    """Return the candidates that have the query's letters in order, the closest first."""
    query = query.lower()
    # Each step skips to the next letter and never backtracks, so matching is linear.
    steps = [f"[^{letter}]*+{letter}" for letter in map(re.escape, query)]
    has_letters = re.compile("".join(steps), re.IGNORECASE).match

    def distance(candidate: str) -> tuple[int, ...]:
        """Return a sort key. False sorts first, so a good match fails each of these tests."""
        path = candidate.lower()
        name = path.rstrip("/").rpartition("/")[2]
        return (
            path != query,
            not (name.startswith(query) or path.startswith(query)),
            query not in name,
            query not in path,
            not has_letters(name),
            path.count("/"),
            len(path),
        )

    return heapq.nsmallest(_MAX_MATCHES, filter(has_letters, candidates), key=distance)


def search_predicate(query: str) -> Callable[[str], bool]:
    """Return a test for words in any order, a "whole phrase", or re:PATTERN. Case is ignored."""
    if query.startswith("re:"):
        try:
            pattern = re.compile(query.removeprefix("re:").strip(), re.IGNORECASE)
        except (re.error, OverflowError):  # it is still being typed
            return lambda text: False
        return lambda text: bool(pattern.search(text))
    terms = [(phrase or word).casefold() for phrase, word in _PHRASE_OR_WORD.findall(query)]
    return lambda text: all(term in text.casefold() for term in terms)


def workspace_paths(workspace: str) -> list[str]:
    """Return the files, and the folders with a slash, that git does not ignore. This blocks."""
    deadline = time.monotonic() + _MAX_WALK_SECONDS
    prefix_length = len(workspace.rstrip("/") + "/")
    files: list[str] = []
    root = os.open("/", os.O_PATH)
    try:
        walk = Walk(Files(root, workspace))
        with suppress(OSError):
            for found in walk.under(workspace):
                files.append(found.path[prefix_length:])
                if len(files) >= _MAX_PATHS or time.monotonic() > deadline:
                    break
    finally:
        os.close(root)
    folders = [f"{folder[prefix_length:]}/" for folder in walk.folders]
    return files + folders


def paths_starting_with(typed: str, workspace: str) -> list[str]:
    """Return the entries that complete `typed` within its folder. This blocks."""
    folder, start = os.path.split(typed)
    names = []
    try:
        with os.scandir(os.path.join(workspace, os.path.expanduser(folder))) as entries:
            for entry in entries:
                is_hidden = entry.name.startswith(".") and not start
                if is_hidden or not entry.name.startswith(start):
                    continue
                names.append(f"{entry.name}/" if entry.is_dir() else entry.name)
    except (OSError, ValueError):
        return []
    return [os.path.join(folder, name) for name in sorted(names)]
