"""What each URL of `oarlock serve` does. docs/serve.md is the reference."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import trio
from attrs import asdict

from ...base.errors import OarlockError, RefusedError, suggest, ungrouped
from ...control.commands import parse_command
from ...core.events import Event
from ...core.messages import Json
from ..images import as_files
from .exchange import Exchange, HttpError, Receive, Send
from .limits import answerable
from .pool import SessionPool

# Of the control protocol. A command that is added there is not offered until it is added here.
_COMMANDS = (
    *("steer", "withdraw", "pause", "continue", "cancel"),
    *("compact", "rename", "approve", "reject", "answer"),
)
_STATUS = {"config": 400, "forbidden": 403, "not_found": 404, "refused": 409, "full": 429}

Handler = Callable[[Exchange], Awaitable[None]]


class Routes:
    def __init__(self, roster: SessionPool, token: str) -> None:
        self._roster = roster
        self._token = token

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            exchange = Exchange(scope, receive, send)
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(exchange.listen)
                    await self._answer(exchange)
                    nursery.cancel_scope.deadline = trio.current_time() + 1

    async def _answer(self, exchange: Exchange) -> None:
        try:
            exchange.admit(self._token)
            await self._route(exchange.method, exchange.path)(exchange)
        except Exception as error:  # one request must not end every session
            if not exchange.has_begun:
                failure = _as_http(error)
                body = {"ok": False, "error": str(failure), "error_kind": failure.kind}
                await exchange.reply(failure.status, body, **failure.headers)

    def _route(self, method: str, path: str) -> Handler:
        handlers: dict[str, Handler]
        match path.split("/")[1:]:
            case ["sessions"]:
                handlers = {"GET": self._list, "POST": self._create}
            case ["sessions", id]:
                handlers = {"GET": partial(self._show, id)}
            case ["sessions", id, "events"]:
                handlers = {"GET": partial(self._events, id)}
            case ["sessions", id, "prompt"]:
                handlers = {"POST": partial(self._prompt, id)}
            case ["sessions", id, "close"]:
                handlers = {"POST": partial(self._close, id)}
            case ["sessions", id, command] if command in _COMMANDS:
                handlers = {"POST": partial(self._command, id, command)}
            case _:
                raise HttpError(404, "not_found", "there is no such URL. Start at GET /sessions.")
        if method not in handlers:
            allowed = ", ".join(handlers)
            raise HttpError(405, "request", f"this URL takes only {allowed}", allow=allowed)
        return handlers[method]

    async def _list(self, exchange: Exchange) -> None:
        await exchange.reply(200, {"ok": True, "sessions": await self._roster.listing()})

    async def _create(self, exchange: Exchange) -> None:
        fields = _typed(await exchange.fields(), workspace=str, permission=str, name=str)
        stored = (await self._roster.create(**fields)).live.stored
        await exchange.reply(201, {"ok": True} | self._roster.describe(stored))

    async def _show(self, id: str, exchange: Exchange) -> None:
        await exchange.reply(200, {"ok": True} | self._roster.describe(await self._roster.find(id)))

    async def _close(self, id: str, exchange: Exchange) -> None:
        _typed(await exchange.fields())
        await self._roster.find(id)
        await self._roster.close(id)
        await exchange.reply(200, {"ok": True})

    async def _events(self, id: str, exchange: Exchange) -> None:
        last = exchange.header("last-event-id") or "0"
        if not re.fullmatch(r"[0-9]{1,18}", last):
            raise HttpError(400, "request", "Last-Event-ID must be the id of an event, a number")
        if hosted := self._roster.live(id):
            await exchange.stream(hosted.session.events(after=int(last)))
        else:
            await exchange.stream(_after(int(last), await self._roster.history(id)))

    async def _prompt(self, id: str, exchange: Exchange) -> None:
        fields = _typed(await exchange.fields(), text=str, images=list, wait=bool)
        hosted = await self._roster.resume(id)
        turn = await hosted.start(fields.get("text"), fields.get("images", ()))
        reply = {"ok": True, "after": turn.after}
        if fields.get("wait"):
            with exchange.while_connected():
                reply |= asdict(await turn.result())
        await exchange.reply(200 if fields.get("wait") else 202, reply)

    async def _command(self, id: str, command: str, exchange: Exchange) -> None:
        try:
            *_, fields = parse_command(await exchange.fields() | {"command": command})
        except RefusedError as error:
            raise HttpError(400, "request", str(error)) from None
        if not (hosted := self._roster.live(id)):
            await self._roster.find(id)
            raise RefusedError("the session is closed. A prompt opens it again.")
        if command in ("approve", "answer"):
            fields["id"] = answerable(hosted, fields.get("id"))
        with as_files(fields.pop("images", ())) as paths:  # never a path of the client's choosing
            outcome = await hosted.handle(command, fields | ({"images": paths} if paths else {}))
        if outcome.until:
            with exchange.while_connected():
                try:
                    await outcome.until()
                except OarlockError as error:
                    raise HttpError(409, "undelivered", str(error)) from None
        await exchange.reply(200, {"ok": True} | outcome.fields)


def _typed(fields: Json, /, **types: type) -> Json:
    given = {name: value for name, value in fields.items() if value is not None}
    for name, value in given.items():
        if name not in types:
            raise HttpError(400, "request", f"there is no field {name!r}; {suggest(name, types)}")
        if type(value) is not types[name]:
            raise HttpError(400, "request", f"{name} must be of type {types[name].__name__}")
        if isinstance(value, list) and not all(isinstance(item, str) for item in value):
            raise HttpError(400, "request", f"{name} must be a list of strings")
    return given


async def _after(seq: int, events: list[Event]) -> AsyncIterator[Event]:
    for event in events:
        if event.data["seq"] > seq:
            yield event


def _as_http(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, OarlockError):
        return HttpError(_STATUS.get(error.kind, 500), error.kind, str(error))
    return HttpError(500, "internal", f"internal error: {error!r:.300}. Please report it.")
