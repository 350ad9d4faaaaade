"""What each command of the second channel does. It uses a session as any program would."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from ..actors.group import SessionGroup
from ..base.errors import RefusedError, suggest
from ..config.options import require_name
from ..control.lines import CommandReply
from ..core.messages import Json
from .session import Session

# By command: its fields and their types. `?` marks one that may be left out.
_FIELDS: dict[str, dict[str, type]] = {
    "ps": {},
    "watch": {"?after": int},
    "steer": {"text": str, "?delivery": str, "?id": str, "?wait": bool, "?images": list},
    "withdraw": {"id": str},
    "pause": {},
    "continue": {},
    "cancel": {"?force": bool},
    "rename": {"name": str},
    "compact": {},
    "agents": {},
    "approve": {"?id": str, "?for_session": bool},
    "reject": {"?id": str, "?reason": str},
    "answer": {"values": dict, "?id": str},
}
_OF_EXTRAS: dict[str, dict[str, type]] = {
    "extensions": {},
    "invoke": {"name": str, "?text": str},
    "reload": {},
    "mcp": {},
}
_FIELDS |= _OF_EXTRAS


class CommandHandler:
    def __init__(self, crews: Mapping[str, SessionGroup]) -> None:
        self._crews = crews

    @classmethod
    def of(cls, session: Session) -> CommandHandler:
        return cls({session.id: session._crew})

    async def obey(self, command: Json) -> CommandReply:
        name, reference, fields = checked(command)
        if name == "ps":
            return CommandReply({"sessions": [describe(crew) for crew in self._crews.values()]})
        session = Session(crew := self._find(reference))
        if name in _OF_EXTRAS:
            return CommandReply(await crew.extras.obey(name, fields, crew.session.state.in_turn))
        if name == "agents":
            return CommandReply(
                {"agents": [child.describe() for child in crew.session.state.children]}
            )
        if name == "watch":
            return CommandReply({}, session.events(after=fields.get("after", 0)))
        if name == "steer":
            wait = fields.pop("wait", False)
            id = await session.steer(**fields)
            return CommandReply({"id": id}, until=partial(session._delivered, id) if wait else None)
        if name == "cancel" and not crew.session.state.in_turn:
            raise RefusedError("no turn is running, so there is nothing to cancel")
        if fields.pop("force", False):
            for one in (crew, *crew.children.values()):
                one.context.sandbox.hurry()
        if name == "rename":
            require_name(fields["name"])
            await crew.rename(fields["name"])
            return CommandReply({})
        await getattr(session, "continue_" if name == "continue" else name)(**fields)
        return CommandReply({})

    def _find(self, reference: object) -> SessionGroup:
        if isinstance(reference, str) and reference in self._crews:
            return self._crews[reference]
        found = [
            c for c in self._crews.values() if reference in (None, c.stored.name) and not c.role
        ]
        if len(found) != 1:
            raise RefusedError("no such session is live here. Give `session`, an id from `ps`.")
        return found[0]


def checked(command: Json) -> tuple[str, object, Json]:
    """Its name, its session and its other fields. Raises RefusedError."""
    name, reference = command.pop("command", None), command.pop("session", None)
    if not isinstance(name, str) or name not in _FIELDS:
        raise RefusedError(f"unknown command {name!r}; {suggest(str(name), _FIELDS)}")
    types = {field.removeprefix("?"): kind for field, kind in _FIELDS[name].items()}
    given = {field: value for field, value in command.items() if value is not None}
    for field, value in given.items():
        if field not in types:
            raise RefusedError(f"{name} has no field {field!r}; {suggest(field, types)}")
        if type(value) is not types[field]:
            raise RefusedError(f"{field} must be of type {types[field].__name__}")
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            raise RefusedError(f"{field} must be a list of strings")
    for field in types.keys() & _FIELDS[name].keys() - given.keys():
        raise RefusedError(f"{name} needs the field {field!r}")
    return name, reference, given


def describe(crew: SessionGroup) -> Json:
    state, role = crew.session.state, crew.role
    requests = (one.session.state.waiting()["request"] for one in (crew, *crew.children.values()))
    return {
        "id": crew.stored.id,
        "name": role.name if role else crew.stored.name,
        "parent": role.parent.stored.id if role else None,
        "pid": os.getpid(),
        "workspace": crew.stored.workspace,
        "model": crew.setting.model,
        "sandbox": crew.setting.sandbox,
        "permission": crew.setting.permission,
        "state": state.activity,
        "step": state.step + bool(state.generating),
        "tool": state.running[0].name if state.running else None,
        "usage": crew.session.projector.usage(),
        **state.waiting(),
        "request": next(filter(None, requests), None),
    }
