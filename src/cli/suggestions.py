"""What may come next on a command line. Commands and flags are read from the commands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib import import_module
from typing import Any

import typer

from ..base.folders import Folders
from . import COMMANDS


def suggestions(words: list[str]) -> list[str]:
    """Those that begin with the last of `words`, which follow `oarlock`."""
    if not words:
        return []
    *before, last = words
    return [text for text in dict.fromkeys(_next(before, last)) if text.startswith(last)]


def _next(before: list[str], last: str) -> Iterable[str]:
    if not before:
        return ("--help", "--version") if last.startswith("-") else COMMANDS
    if before[0] not in COMMANDS or "--" in before:
        return ()
    name, *rest = before
    command: Any = typer.main.get_command(
        import_module(f".commands.{COMMANDS[name][0]}", __package__).app
    )
    command = getattr(command, "commands", {}).get(name, command)
    while hasattr(command, "commands"):
        if not rest or rest[0] not in command.commands:
            return () if rest else [n for n, each in command.commands.items() if not each.hidden]
        command = command.commands[rest.pop(0)]
    options = [p for p in command.params if p.param_type_name == "option" and not p.hidden]
    valued = {flag for option in options if not option.is_flag for flag in option.opts}
    if rest and rest[-1] in valued:
        return _values(rest[-1])
    if (flag := last.partition("=")[0]) in valued and "=" in last:
        return (f"{flag}={value}" for value in _values(flag))
    if last.startswith("-"):
        return [*(flag for option in options for flag in option.opts), "--help"]
    given = sum(
        not word.startswith("-") and previous not in valued
        for previous, word in zip(["", *rest], rest, strict=False)
    )
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    arguments = arguments[given:] or [p for p in arguments if p.nargs == -1]
    return _values((arguments[0].metavar or "").strip("[.]")) if arguments else ()


def _values(name: str) -> Iterable[str]:
    """For a flag, or for an argument by its name in the help."""
    from ..config.models.presets import PRESETS, SERVICES
    from ..config.options import APIS, ON_ASK, PERMISSIONS
    from ..core.model import THINKING_LEVELS

    match name:
        case "SESSION" | "--resume":
            return _sessions()
        case "--model":
            return _models()
        case "--sandbox":
            from ..sandbox.backends.registry import backend_names

            return ("auto", *backend_names())
    fixed: dict[str, Iterable[str]] = {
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
    return fixed.get(name, ())


def _models() -> Iterator[str]:
    from ..config.models.catalogue import references
    from ..config.settings import load_settings
    from .settings import workspace_at

    return references(load_settings(Folders.find(), workspace_at(None)))


def _sessions() -> Iterator[str]:
    from ..store.readonly import ReadOnlyJournal

    with closing(ReadOnlyJournal(Folders.find().state)) as journal:
        for session in journal.sessions():
            yield from filter(None, (session.name, session.id))
