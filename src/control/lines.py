"""Commands as JSON lines, from a socket or from stdin."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from ..base.errors import OarlockError, RefusedError
from ..core.events import Event
from ..core.messages import Json, finite_json
from .address import MAX_COMMAND_BYTES


class CommandReply(NamedTuple):
    fields: Json
    events: AsyncIterator[Event] | None = None
    # What the reply waits for. It may depend on later commands, so they do not wait with it.
    until: Callable[[], Awaitable[None]] | None = None


HandleCommand = Callable[[Json], Awaitable[CommandReply]]


class LineSplitter:
    """Gives None, at once, for a line that is too long, and keeps none of it."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._dropping = False

    def feed(self, data: bytes) -> list[bytes | None]:
        """No data is the end, which also ends the last line."""
        lines: list[bytes | None] = []
        pieces = (data or b"\n").split(b"\n")
        for number, piece in enumerate(pieces, 1):
            if not self._dropping:
                self._held += piece
            if len(self._held) > MAX_COMMAND_BYTES:
                lines.append(None)
                self._held, self._dropping = bytearray(), True
            if number < len(pieces):
                lines += [bytes(self._held)] if self._held.strip() else []
                self._held, self._dropping = bytearray(), False
        return lines


def parse(line: bytes | None) -> Json:
    if line is None:
        raise RefusedError("the command is over 1 MiB. Put long text in a file, and name the file.")
    try:
        return finite_json(line.decode("utf-8-sig"))
    except ValueError as error:
        raise RefusedError(
            f"this is not a command ({error}). Send one JSON object a line."
        ) from None


async def carry_out(line: bytes | None, handle: HandleCommand) -> CommandReply:
    """Whatever `line` holds, the outcome is a reply."""
    echo: Json = {}
    try:
        command = parse(line)
        echo = {"request": command.pop("request")} if "request" in command else {}
        outcome = await handle(command)
    except Exception as error:  # no command may harm the run
        return CommandReply(_failure(error) | echo)
    return outcome._replace(fields={"ok": True} | outcome.fields | echo)


async def reply_to(outcome: CommandReply) -> Json:
    try:
        if outcome.until:
            await outcome.until()
    except OarlockError as error:
        return outcome.fields | _failure(error)
    return outcome.fields


def _failure(error: Exception) -> Json:
    if isinstance(error, OarlockError):
        return {"ok": False, "error": str(error), "error_kind": error.kind}
    return {"ok": False, "error": repr(error), "error_kind": "internal"}
