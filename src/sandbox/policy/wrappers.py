"""Some programs run other commands, as `env`, `bash -c` and `find -exec` do.

This module finds those commands among such a program's arguments.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

Word = str | None  # None if it is unknown until the command runs
Words = Sequence[Word]

UNKNOWN_COMMAND: Words = (None,)  # this may be any command at all

_SHELLS = {"bash", "sh", "dash", "zsh", "ksh"}
_TRANSPARENT = {"env", "command", "exec", "builtin", "nohup", "nice", "time", "timeout", "stdbuf"}
_WRAPPERS = _TRANSPARENT | {"sudo", "doas", "xargs", "setsid", "coproc", "ionice", "busybox"}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}

_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)  # -n, A=1 or 5s
_OPTION_OR_ASSIGNMENT = re.compile(r"-(?!c$)|\w+=")  # any option but a shell's -c
_ENV_SPLIT_OPTION = re.compile(r"-\w*S|--split")
_SHORT_OPTIONS = re.compile(r"-[a-zA-Z]+")
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")


def only_passes_on(words: Words) -> bool:
    """Say whether a rule that allows the inner command is enough, as for `timeout 5 make`.

    `env X=1 make` and `xargs make` do more than `make`, so they need a rule of their own.
    """
    if words[0] not in _TRANSPARENT and words[0] not in _SHELLS:
        return False
    return all(word is not None and not _OPTION_OR_ASSIGNMENT.match(word) for word in words[1:3])


def inner_code(words: Words) -> Words:
    """Return each piece of shell code that a command may run. Unknown code is None."""
    program = _program_name(words)
    arguments = words[1:]
    if program in _SHELLS:
        return _code_of_shell(arguments)
    if program in ("eval", "trap", "watch"):
        return _apart_and_joined(arguments)
    if program == "alias":
        return _apart_and_joined([_alias_value(word) for word in arguments])
    if program in ("source", ".") and arguments:
        file = arguments[0]
        if not file or file.startswith("/dev/"):
            return [None]
    return []


def inner_commands(words: Words) -> Iterator[Words]:
    """Yield each command that a wrapper may run."""
    program = _program_name(words)
    arguments = words[1:]
    if program == "find":
        yield from _commands_of_find(arguments)
    elif program in _WRAPPERS:
        yield from _commands_of_wrapper(program, arguments)


def _program_name(words: Words) -> str:
    return os.path.basename(words[0] or "")


def _alias_value(definition: Word) -> Word:
    if definition is None:
        return None
    return definition.partition("=")[2]


def _apart_and_joined(pieces: Words) -> Words:
    """`trap` runs one of its arguments, and `eval` runs them all as one line."""
    if None in pieces:
        return [*pieces, None]
    return [*pieces, " ".join(map(str, pieces))]


def _code_of_shell(arguments: Words) -> Words:
    option_letters: set[str] = set()
    for previous, word in pairwise(["", *arguments]):
        if word is not None and word.startswith(("-", "+")):
            if _SHORT_OPTIONS.fullmatch(word):
                option_letters.update(word)
            continue
        if _SHELL_OPTION_WITH_VALUE.fullmatch(previous or ""):
            continue
        # This is the first operand.
        if "c" in option_letters:
            return [word]
        reads_stdin = "s" in option_letters
        if reads_stdin or word is None or word.startswith(("/dev/", "/proc/")):
            return [None]
        return []  # it names a script file, which is a program like any other

    if "--version" in arguments or "--help" in arguments:
        return []
    return [None]  # with no operand, a shell reads its commands from stdin


def _commands_of_find(arguments: Words) -> Iterator[Words]:
    with_unknown_paths = [_unless_placeholder(word) for word in arguments]
    for index, word in enumerate(arguments):
        if word in _FIND_ACTIONS:
            yield with_unknown_paths[index + 1 :]


def _unless_placeholder(word: Word) -> Word:
    if word is None or "{}" in word:
        return None
    return word


def _commands_of_wrapper(program: str, arguments: Words) -> Iterator[Words]:
    """Yield the command from each place where it may start.

    We do not know which options take a value, so a word after an option may be either.
    """
    if program == "command" and arguments and arguments[0] in ("-v", "-V"):
        return  # this only looks a name up
    if program == "env" and any(_ENV_SPLIT_OPTION.match(word or "") for word in arguments):
        yield UNKNOWN_COMMAND

    for index, (previous, word) in enumerate(pairwise(["", *arguments])):
        if word is not None and _WRAPPER_ARGUMENT.fullmatch(word):
            continue
        command = list(arguments[index:])
        if program == "xargs":
            command.append(None)  # xargs adds arguments from its stdin
        yield command
        follows_option = previous is not None and previous.startswith("-")
        if not follows_option:
            return
