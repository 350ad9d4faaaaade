"""JSON-RPC 2.0 in both directions, one message a line, over two descriptors."""

from __future__ import annotations

import itertools
import os
import select
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import trio

from ...base.errors import ConfigError, OarlockError, RefusedError
from ...base.text import to_json
from ...core.messages import Json, finite_json

T = TypeVar("T")
Method = Callable[[Json], Awaitable[Json]]

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
INTERNAL_ERROR, NOT_FOUND = -32603, -32002
_MAX_LINE_BYTES = 64 << 20  # the largest image, in base64, with room to spare
_LAST_WORDS_SECONDS = 2
_JSON_TYPES = {str: "a string", list: "an array", dict: "an object", int: "an integer"}


class RpcError(Exception):
    def __init__(self, code: int, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        self.fields: Json = {"code": code, "message": message}
        if kind:
            self.fields["data"] = {"error_kind": kind}


def member(value: object, name: str, kind: type[T], default: T | None = None) -> T:
    """One member of what should be an object. Raises RpcError."""
    found: Any = value.get(name) if isinstance(value, dict) else None
    if type(found := default if found is None else found) is not kind:
        raise RpcError(INVALID_PARAMS, f"{name} must be given, as {_JSON_TYPES[kind]}")
    return found


class Peer:
    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = source, sink
        self._outbox, self._unsent = trio.open_memory_channel[Json](64)
        self._ids = itertools.count(1)
        self._awaited: dict[int, trio.MemorySendChannel[Json]] = {}

    async def serve(self, methods: Mapping[str, Method]) -> None:
        """Until the other side leaves. Methods begin in order, and then run side by side."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, nursery.cancel_scope)
            async with trio.open_nursery() as calls:
                await self._read(methods, calls)
                calls.cancel_scope.cancel()
            self._outbox.close()
            nursery.cancel_scope.deadline = trio.current_time() + _LAST_WORDS_SECONDS

    async def notify(self, method: str, params: Json) -> None:
        await self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Json | None:
        """None if the other side answers with an error. Cancelling withdraws the request."""
        id = next(self._ids)
        self._awaited[id], replies = trio.open_memory_channel[Json](1)
        try:
            await self._send({"id": id, "method": method, "params": params})
            result = (await replies.receive()).get("result")
            return result if isinstance(result, dict) else None
        finally:
            if self._awaited.pop(id, None):
                with trio.move_on_after(_LAST_WORDS_SECONDS, shield=True):
                    await self.notify("$/cancel_request", {"requestId": id})

    async def _send(self, message: Json) -> None:
        message = {"jsonrpc": "2.0"} | message
        with suppress(trio.ClosedResourceError):  # no one is left to hear it
            try:
                self._outbox.send_nowait(message)
            except trio.WouldBlock:
                await self._outbox.send(message)

    async def _write(self, serving: trio.CancelScope) -> None:
        with suppress(OSError):
            async for message in self._unsent:
                data = f"{to_json(message)}\n".encode()
                await trio.to_thread.run_sync(_write_all, self._sink, data, abandon_on_cancel=True)
        self._outbox.close()
        serving.cancel()

    async def _read(self, methods: Mapping[str, Method], calls: trio.Nursery) -> None:
        held, data = bytearray(), b"-"
        while data:
            data = await trio.to_thread.run_sync(_read_some, self._source, abandon_on_cancel=True)
            for number, piece in enumerate((data or b"\n").split(b"\n")):
                if number and held.strip():
                    await calls.start(self._take, bytes(held), methods)
                if number:
                    held.clear()
                if len(held) <= _MAX_LINE_BYTES:
                    held += piece

    async def _take(
        self, line: bytes, methods: Mapping[str, Method], task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()  # the next line is taken when this task first waits
        try:
            message = _parse(line)
        except RpcError as error:
            return await self._send({"id": None, "error": error.fields})
        if "method" not in message:
            if replies := self._awaited.pop(message["id"], None):
                replies.send_nowait(message)
            return None
        try:
            reply = {"result": await _call(methods, message["method"], message.get("params", {}))}
        except RpcError as error:
            reply = {"error": error.fields}
        return await self._send({"id": message["id"]} | reply) if "id" in message else None


def _parse(line: bytes) -> Json:
    if len(line) > _MAX_LINE_BYTES:
        raise RpcError(INVALID_REQUEST, "the message is over 64 MiB. Attach less to it.")
    try:
        message = finite_json(line.decode())
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"{error}. Send one JSON object a line.") from None
    is_reply = "method" not in message and "id" in message and {"result", "error"} & set(message)
    has_fit_id = message.get("id") is None or type(message["id"]) in (int, str)
    if not (has_fit_id and (is_reply or isinstance(message.get("method"), str))):
        raise RpcError(INVALID_REQUEST, "this is no JSON-RPC request, notification or response")
    return message


async def _call(methods: Mapping[str, Method], name: str, params: object) -> Json:
    if name not in methods:
        raise RpcError(NO_METHOD, f"there is no method {name!r}")
    if not isinstance(params, dict):
        raise RpcError(INVALID_PARAMS, "params must be an object")
    try:
        return await methods[name](params)
    except RpcError:
        raise
    except OarlockError as error:
        code = INVALID_PARAMS if isinstance(error, ConfigError | RefusedError) else INTERNAL_ERROR
        raise RpcError(code, str(error), error.kind) from None
    except Exception as error:  # one request must not end every session
        problem = f"internal error: {error!r:.300}. Please report it."
        raise RpcError(INTERNAL_ERROR, problem, "internal") from None


# A standard stream may be a file, or be shared, so these block and Trio does not poll it.


def _read_some(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, 1 << 20)
        except BlockingIOError:
            select.select([descriptor], [], [])
        except OSError:
            return b""


def _write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
