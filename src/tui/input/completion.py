"""Fuzzy matching, and the workspace's paths to match against."""

from __future__ import annotations

import heapq
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from ...sandbox.files import Files
from ...sandbox.walk import Walk

_MOST_PATHS = 100_000
_MOST_SECONDS = 3
_MOST_MATCHES = 50


def fuzzy(query: str, candidates: Iterable[str]) -> list[str]:
    """Those that have the query's letters in order, the closest first."""
    query = query.lower()
    letters = (f"[^{re.escape(c)}]*+{re.escape(c)}" for c in query)  # never backtracks
    has_letters = re.compile("".join(letters), re.IGNORECASE).match

    def distance(candidate: str) -> tuple[bool, ...] | tuple[int, ...]:
        whole = candidate.lower()
        name = whole.rstrip("/").rpartition("/")[2]
        starts = name.startswith(query) or whole.startswith(query)
        tests = (whole == query, starts, query in name, query in whole, has_letters(name))
        return (*(not passed for passed in tests), whole.count("/"), len(whole))

    return heapq.nsmallest(_MOST_MATCHES, filter(has_letters, candidates), key=distance)


def workspace_paths(workspace: str) -> list[str]:
    """Files, and folders with a slash, without what git ignores. Blocks."""
    paths: list[str] = []
    deadline, start = time.monotonic() + _MOST_SECONDS, len(workspace.rstrip("/")) + 1
    root = os.open("/", os.O_PATH)
    try:
        walk = Walk(Files(root, workspace))
        with suppress(OSError):
            for found in walk.under(workspace):
                paths.append(found.path[start:])
                if len(paths) >= _MOST_PATHS or time.monotonic() > deadline:
                    break
    finally:
        os.close(root)
    return paths + [f"{folder[start:]}/" for folder in walk.folders]


def paths_from(typed: str, workspace: str) -> list[str]:
    """The entries of the folder that `typed` has reached, for a command that takes a file."""
    folder, name = os.path.split(typed)
    with suppress(OSError, ValueError):
        with os.scandir(os.path.join(workspace, os.path.expanduser(folder))) as entries:
            names = [e.name + "/" * e.is_dir() for e in entries if e.name.startswith(name)]
        return [os.path.join(folder, n) for n in sorted(names) if name or not n.startswith(".")]
    return []
