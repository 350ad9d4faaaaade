"""This module carries out the commands of the control protocol on live sessions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, assert_never

from ..base.errors import RefusedError
from ..config.options import require_name
from ..control.commands import ControlCommand, parse_command
from ..control.lines import CommandReply
from ..core.messages import Json
from .live import LiveSession
from .session import Session, live_session_of


class CommandHandler:
    """This handles commands for some sessions, from the socket, stdin, HTTP or the terminal UI."""

    def __init__(self, sessions: Mapping[str, LiveSession]) -> None:
        self._sessions = sessions

    @classmethod
    def of(cls, session: Session) -> CommandHandler:
        """Return a handler for one session alone."""
        return cls({session.id: live_session_of(session)})

    async def handle(self, message: Json) -> CommandReply:
        """Return the reply to one command. Raises an OarlockError if it is refused."""
        command = parse_command(message)
        if command.name == "ps":
            return CommandReply({"sessions": [live.describe() for live in self._sessions.values()]})
        return await _carry_out(command, self._find(command.session))

    def _find(self, reference: object) -> LiveSession:
        if isinstance(reference, str) and reference in self._sessions:
            return self._sessions[reference]
        candidates = [live for live in self._sessions.values() if live.parent is None]
        if reference is not None:
            candidates = [live for live in candidates if live.name == reference]
        if len(candidates) != 1:
            raise RefusedError("no such session is live here. Give `session`, an id from `ps`.")
        return candidates[0]


async def _carry_out(command: ControlCommand, live: LiveSession) -> CommandReply:
    session = Session(live)
    fields = command.fields
    match command.name:
        case "ps":
            return CommandReply({"sessions": [live.describe()]})
        case "watch":
            return CommandReply({}, events=session.events(after=fields.get("after", 0)))
        case "agents":
            subagents = live.view.state.subagents
            return CommandReply({"agents": [subagent.describe() for subagent in subagents]})
        case "steer":
            return await _steer(live, **fields)
        case "withdraw":
            await session.withdraw(**fields)
        case "pause":
            await session.pause()
        case "continue":
            await session.continue_()
        case "cancel":
            await _cancel(live, **fields)
        case "rename":
            require_name(fields["name"])
            await live.rename(fields["name"])
        case "compact":
            await session.compact()
        case "approve":
            await session.approve(**fields)
        case "reject":
            await session.reject(**fields)
        case "answer":
            await session.answer(**fields)
        case "extensions":
            return CommandReply(live.plugins.describe())
        case "invoke":
            return CommandReply(await live.plugins.invoke(fields["name"], fields.get("text", "")))
        case "reload":
            return CommandReply(await _reload(live))
        case "mcp":
            return CommandReply({"servers": await live.plugins.describe_servers()})
        case _:
            assert_never(command.name)
    return CommandReply({})


async def _steer(live: LiveSession, wait: bool = False, **message: Any) -> CommandReply:
    steer_id = await Session(live).steer(**message)
    if wait:
        return CommandReply({"id": steer_id}, until=partial(live.wait_until_delivered, steer_id))
    return CommandReply({"id": steer_id})


async def _cancel(live: LiveSession, force: bool = False) -> None:
    if not live.view.state.in_turn:
        raise RefusedError("no turn is running, so there is nothing to cancel")
    if force:
        for session in live.with_subagents():
            session.sandbox.hurry()
    await live.group.cancel()


async def _reload(live: LiveSession) -> Json:
    # A batch's task and a subagent exist only for one turn.
    if live.view.state.in_turn or live.spec.mapping:
        raise RefusedError("a turn is running. Reload once it has ended.")
    notices = await live.plugins.reload(live.sandbox)
    return live.plugins.describe() | {"notices": notices}
