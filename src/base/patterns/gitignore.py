"""This module decides which paths .gitignore files leave out.

Patterns are joined into one expression, and those without a slash see only a file's name.
Matching them one by one, as libraries do, takes seconds on a large tree.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .globs import translate

_TRAILING_SPACE = re.compile(r"(?<!\\) +$")


class _Rule(NamedTuple):
    expression: str
    is_negated: bool  # it begins with `!`, and keeps what an earlier rule left out
    matches_path: bool  # it has a slash, so it is matched against more than the name
    folders_only: bool


class Ignore:
    """This holds the rules of one file. Later rules win, and so do those of a deeper file."""

    def __init__(self, text: str, folder: str, outer: Ignore | None) -> None:
        """`folder` is "" or ends in a slash, and begins each path that is asked about."""
        self._folder_length = len(folder)
        self._outer = outer
        self._rules = _parse(text)
        self._for_folders = _compile(self._rules, for_folders=True)
        self._for_files = _compile(self._rules, for_folders=False)

    def ignores(self, path: str, name: str, is_folder: bool) -> bool:
        patterns = self._for_folders if is_folder else self._for_files
        last_rule = -1
        for matches_path, pattern in patterns:
            subject = path[self._folder_length :] if matches_path else name
            match = pattern.fullmatch(subject)
            if match and match.lastgroup:
                last_rule = max(last_rule, int(match.lastgroup.removeprefix("rule")))
        if last_rule >= 0:
            return not self._rules[last_rule].is_negated
        return self._outer is not None and self._outer.ignores(path, name, is_folder)


def _parse(text: str) -> list[_Rule]:
    rules = []
    for line in text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
        glob = _TRAILING_SPACE.sub("", line).removeprefix("!")
        if line.startswith("#") or not glob.strip("/"):
            continue
        rule = _Rule(
            expression=translate(glob.strip("/")),
            is_negated=line.startswith("!"),
            matches_path="/" in glob.rstrip("/"),
            folders_only=glob.endswith("/"),
        )
        rules.append(rule)
    return rules


def _compile(rules: Sequence[_Rule], for_folders: bool) -> list[tuple[bool, re.Pattern[str]]]:
    """Join the rules into one pattern for names and one for paths, with the latest rule first."""
    alternatives: dict[bool, list[str]] = {}
    for number, rule in enumerate(rules):
        if for_folders or not rule.folders_only:
            # The empty group says which rule matched. It comes last, so that a miss fails early.
            marked = f"{rule.expression}(?P<rule{number}>)"
            alternatives.setdefault(rule.matches_path, []).append(marked)
    return [
        (matches_path, re.compile("|".join(reversed(expressions))))
        for matches_path, expressions in alternatives.items()
    ]
