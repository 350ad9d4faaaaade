"""This module asks the person at the terminal, for the commands that run no turn."""

from __future__ import annotations

import getpass
import os
import sys
import termios
from collections.abc import Mapping

from ..base.errors import ConfigError
from ..base.text import printable
from .output.console import STDIN

_MAX_LINE_BYTES = 4096
_MAX_SECRET_BYTES = 16_384


def ask(question: str, default: str = "") -> str:
    """Ask until there is an answer. An empty line gives `default`, if there is one."""
    if default:
        question += f" [{default}]"
    while True:
        _print_prompt(f"{question}: ")
        line = sys.stdin.buffer.readline()
        if not line:
            raise ConfigError("the input ended before an answer. Run the command again.")
        answer = line.decode(errors="replace").strip() or default
        if answer:
            return answer


def ask_from_menu(question: str, choices: Mapping[str, str], default: str = "") -> str:
    """List names with their descriptions. Return the name whose number is typed, or any text."""
    width = max(map(len, choices), default=0)
    names_by_number = {}
    for number, (name, description) in enumerate(choices.items(), 1):
        names_by_number[str(number)] = name
        print(printable(f"{number:3}  {name:{width}}  {description}".rstrip()), file=sys.stderr)
    while True:
        answer = ask(question, default)
        if answer in names_by_number:
            return names_by_number[answer]
        if not answer.isdecimal() or not choices:
            return answer
        print(f"Type 1 to {len(choices)}, or a name.", file=sys.stderr)


def ask_one_of(question: str, *choices: str) -> str | None:
    """Return the choice whose start is typed, or None for an empty line or the end of input."""
    while True:
        _print_prompt(f"{question} [{'/'.join(choices)}] ")
        # Python's buffer is bypassed, because `discard_typed_ahead` cannot empty it.
        typed = os.read(STDIN, _MAX_LINE_BYTES).decode(errors="replace").strip().lower()
        if not typed:
            return None
        for choice in choices:
            if choice.startswith(typed):
                return choice


def discard_typed_ahead() -> None:
    """Drop what has been typed so far. An approval counts only after its request was shown."""
    termios.tcflush(STDIN, termios.TCIFLUSH)


def ask_secret(question: str) -> str:
    try:
        return getpass.getpass(printable(f"{question}: ")).strip()
    except (EOFError, UnicodeDecodeError):
        raise ConfigError("no key could be read, so none was stored. Try again.") from None


def read_secret(question: str, noun: str) -> str:
    """Ask for a secret at a terminal, or else read it from stdin. `noun` names it in errors."""
    if os.isatty(STDIN):
        return ask_secret(question)
    if sys.stdin is None:  # it was closed before we started
        return ""
    data = sys.stdin.buffer.read(_MAX_SECRET_BYTES)
    if len(data) >= _MAX_SECRET_BYTES:
        raise ConfigError(f"stdin has far more than a {noun}. Pipe the {noun} alone.")
    return data.decode("utf-8-sig", errors="replace")


def _print_prompt(text: str) -> None:
    print(printable(text), end="", file=sys.stderr, flush=True)
