"""This module works out what may come next on a command line, for shell completion.

It reads the subcommands and flags from the commands' own declarations.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import typer

from ..base.folders import Folders
from . import COMMANDS, load_app

TyperCommand = Any  # Typer does not export the types of the commands that it builds


def suggestions(words: list[str]) -> list[str]:
    """Return the completions of the last word. `words` are those that follow `oarlock`."""
    if not words:
        return []
    *earlier, partial = words
    candidates = dict.fromkeys(_candidates(earlier, partial))
    return [candidate for candidate in candidates if candidate.startswith(partial)]


def _candidates(earlier: list[str], partial: str) -> Iterable[str]:
    if not earlier and partial.startswith("-"):
        return ("--help", "--version")
    if not earlier:
        return COMMANDS
    name, *rest = earlier
    if name not in COMMANDS or "--" in rest:
        return ()

    command: TyperCommand = typer.main.get_command(load_app(name))
    # One module may declare several top-level commands.
    command = getattr(command, "commands", {}).get(name, command)
    while hasattr(command, "commands"):
        if not rest:
            return [name for name, each in command.commands.items() if not each.hidden]
        subcommand = rest.pop(0)
        if subcommand not in command.commands:
            return ()
        command = command.commands[subcommand]
    return _parameter_candidates(command, rest, partial)


def _parameter_candidates(command: TyperCommand, earlier: list[str], partial: str) -> Iterable[str]:
    flags = []
    flags_with_values = set()
    arguments = []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments.append(parameter)
        elif not parameter.hidden:
            flags += parameter.opts
            if not parameter.is_flag:
                flags_with_values.update(parameter.opts)

    if earlier and earlier[-1] in flags_with_values:
        return _values_of(earlier[-1])
    flag, equals_sign, _ = partial.partition("=")
    if equals_sign and flag in flags_with_values:
        return [f"{flag}={value}" for value in _values_of(flag)]
    if partial.startswith("-"):
        return [*flags, "--help"]

    remaining = arguments[_count_arguments(earlier, flags_with_values) :]
    if not remaining:
        remaining = [argument for argument in arguments if argument.nargs == -1]  # repeatable
    if not remaining:
        return ()
    metavar = remaining[0].metavar or ""
    return _values_of(metavar.strip("[.]"))


def _count_arguments(words: list[str], flags_with_values: set[str]) -> int:
    """Count the words that are neither a flag nor a flag's value."""
    total = 0
    previous = ""
    for word in words:
        if not word.startswith("-") and previous not in flags_with_values:
            total += 1
        previous = word
    return total


def _values_of(name: str) -> Iterable[str]:
    """Return the values of a flag, or of the argument that has this name in the help."""
    from ..config.apis import APIS
    from ..config.models.presets import PRESETS, SERVICES
    from ..config.options import ON_ASK, PERMISSIONS
    from ..core.model import THINKING_LEVELS

    match name:
        case "SESSION" | "--resume":
            return _session_names()
        case "--model":
            return _model_names()
        case "--sandbox":
            from ..sandbox.backends.registry import backend_names

            return ("auto", *backend_names())
    fixed_values: dict[str, Iterable[str]] = {
        "--api": APIS,
        "--input": ("text", "json"),
        "--mode": ("text", "json"),
        "--on-ask": ON_ASK,
        "--permission": PERMISSIONS,
        "--preset": PRESETS,
        "--thinking": THINKING_LEVELS,
        "PROVIDER": (*PRESETS, *SERVICES),
        "SHELL": ("bash", "zsh", "fish"),
    }
    return fixed_values.get(name, ())


def _model_names() -> Iterator[str]:
    from ..config.models.catalogue import references
    from ..config.settings import load_settings
    from .settings import resolve_workspace

    return references(load_settings(Folders.find(), resolve_workspace(None)))


def _session_names() -> Iterator[str]:
    from ..store.readonly import ReadOnlyJournal

    with closing(ReadOnlyJournal(Folders.find().state)) as journal:
        for session in journal.sessions():
            if session.name:
                yield session.name
            yield session.id
