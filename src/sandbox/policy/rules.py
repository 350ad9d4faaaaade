"""A policy's [[rules]] against a command. Deny beats ask, and ask beats allow.

A rule that restricts matches generously, and one that allows matches strictly.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from .definition import Policy

Words = Sequence[str | None]

_SYSTEM_PROGRAMS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin")


class Decision(NamedTuple):
    verdict: str  # "deny", "ask" or "allow"; of rules, also "unclear" (may be denied) or "none"
    reason: str = ""


def judge_command(policy: Policy, command: str) -> Decision:
    if not policy.rules:
        return Decision("none", "the policy has no rules")
    from .shell import analyse

    script = analyse(command)

    def rules(decision: str) -> list[tuple[list[str], str]]:
        return [
            (shlex.split(rule.command), f"the {decision} rule {rule.command!r} ({place(number)})")
            for number, rule in enumerate(policy.rules)
            if rule.decision == decision
        ]

    def place(number: int) -> str:
        return policy.file.place(("rules", number, "command")) if policy.file else policy.name

    for decision, if_unsure in (("deny", "unclear"), ("ask", "ask")):
        found = {
            _restricts(words, command): cited
            for words, cited in reversed(rules(decision))
            for command in script.commands
        }
        if True in found:
            return Decision(decision, f"it matches {found[True]}")
        if None in found:
            return Decision(if_unsure, f"it may match {found[None]}; write the command out plainly")
    allowing = rules("allow")
    reasons = [
        next((cited for words, cited in allowing if _allows(words, needed)), None)
        for needed in script.needed
    ]
    if reasons and None not in reasons:
        return Decision("allow", "it matches " + " and ".join(dict.fromkeys(map(str, reasons))))
    return Decision("none", "no rule covers all of it")


def _allows(rule: list[str], words: Words) -> bool:
    if len(words) < len(rule) or words[0] is None:
        return False
    folder, name = os.path.split(words[0])
    if "/" not in rule[0] and folder not in _SYSTEM_PROGRAMS:
        return False  # ./git is not git
    given = [words[0] if "/" in rule[0] else name, *words[1:]]
    return all(w is not None and fnmatchcase(w, p) for p, w in zip(rule, given, strict=False))


def _restricts(rule: list[str], words: Words) -> bool | None:
    """None if that depends on something that is not known until the command runs."""
    if words[0] is None:
        return None
    if not fnmatchcase(os.path.basename(words[0]), os.path.basename(rule[0])):
        return False
    arguments = words[1:]
    found = {_has_option(arguments, word) for word in rule[1:] if word.startswith("-")}
    found.add(_has_operands(arguments, [word for word in rule[1:] if not word.startswith("-")]))
    return False if False in found else None if None in found else True


def _has_option(arguments: Words, option: str) -> bool | None:
    """Anywhere; and `-rf` is also `-fr` and `-r -f`."""
    known = [word for word in arguments if word is not None]
    letters = {c for word in known if word.startswith("-") and word[1:2] != "-" for c in word[1:]}
    if any(fnmatchcase(word.partition("=")[0], option) or word == option for word in known):
        return True
    if not option.startswith("--") and set(option[1:]) <= letters:
        return True
    return None if None in arguments else False


def _has_operands(arguments: Words, wanted: list[str]) -> bool | None:
    """In order. Before the first, only options and their values may stand: `git -C x push`."""
    matched, unsure, previous = 0, False, ""
    for word in arguments:
        if matched == len(wanted):
            break
        if word is None:
            unsure = True
        elif fnmatchcase(word, wanted[matched]):
            matched += 1
        elif not (matched or unsure or word.startswith("-") or previous.startswith("-")):
            return False
        previous = word or ""
    return True if matched == len(wanted) else None if unsure else False
