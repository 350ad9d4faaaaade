"""This module runs a line that the user typed as a slash command."""

from __future__ import annotations

import re

from ...base.errors import RefusedError, suggest
from .context import CommandContext
from .plugins import load_plugin_commands

_COMMAND_LINE = re.compile(r"/[\w:-]+(?:\s.*)?", re.DOTALL)


class UnknownCommandError(RefusedError):
    """The line fits no command, so the user may want to edit it."""


def is_command(text: str) -> bool:
    """Say whether `text` is a command. One such as `/usr/bin/env fails` is a message."""
    return bool(_COMMAND_LINE.fullmatch(text))


async def run_command(context: CommandContext, line: str) -> None:
    name, *rest = line.removeprefix("/").split(maxsplit=1)
    argument = "".join(rest).strip()
    if name not in context.commands.by_name:
        await load_plugin_commands(context)  # the session may have opened just now

    commands = context.commands.by_name
    if name not in commands:
        remedy = suggest(f"/{name}", [f"/{known}" for known in commands])
        raise UnknownCommandError(
            f"there is no command /{name}; {remedy}\nTo send it as a message, begin with a space."
        )
    if argument and not commands[name].argument:
        raise UnknownCommandError(f"/{name} takes nothing after it. Remove the rest.")
    await commands[name].run(context, argument)
