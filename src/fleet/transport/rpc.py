"""Calls in both directions between a batch and one worker, over any byte stream.

Messages are pickled. Both ends are the same program, and no sandbox can reach the stream.
"""

from __future__ import annotations

import itertools
import os
import pickle
import struct
from typing import Any

import trio

from ...base.errors import OarlockError, RefusedError, ungrouped

_SIZE = struct.Struct("!I")


class ConnectionLostError(OarlockError):
    """The other end has gone."""

    kind = "crash"


class RpcChannel:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._outgoing: list[bytes] = []
        self._has_outgoing = trio.Event()
        self._numbers = itertools.count(1)
        self._callers: dict[int, trio.MemorySendChannel[tuple[Any, Exception | None]]] = {}
        self._is_lost = False

    def tell(self, method: str, *arguments: object) -> None:
        """Call a method of the other end's, without waiting for it."""
        self._send(0, method, arguments)

    async def call(self, method: str, *arguments: object) -> Any:
        """Raises what the method raised, or LostError."""
        sender, receiver = trio.open_memory_channel[tuple[Any, Exception | None]](1)
        self._callers[number := next(self._numbers)] = sender
        try:
            if self._is_lost:
                raise trio.EndOfChannel
            self._send(number, method, arguments)
            value, error = await receiver.receive()
        except trio.EndOfChannel:
            raise ConnectionLostError(
                "its worker was lost. Run again with --retry-errors."
            ) from None
        finally:
            del self._callers[number]
        if error:
            raise error
        return value

    async def serve(self, methods: object, handlers: trio.Nursery) -> None:
        """Until the stream ends. Each call is a task in `handlers`."""
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self._read(methods, handlers)
                    nursery.cancel_scope.cancel()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        finally:
            self._is_lost = True
            for caller in self._callers.values():
                caller.close()

    def _send(self, *message: object) -> None:
        if not self._is_lost:
            packed = pickle.dumps(message)
            self._outgoing += (_SIZE.pack(len(packed)), packed)
            self._has_outgoing.set()

    async def _write(self) -> None:
        while True:
            await self._has_outgoing.wait()
            data, self._outgoing, self._has_outgoing = b"".join(self._outgoing), [], trio.Event()
            try:
                await self._stream.send_all(data)
            except trio.BrokenResourceError:
                return  # the reader finds out

    async def _read(self, methods: object, handlers: trio.Nursery) -> None:
        held = bytearray()
        while data := await self._stream.receive_some(1 << 20):
            held += data
            while len(held) >= 4 and len(held) >= (end := 4 + _SIZE.unpack_from(held)[0]):
                number, method, arguments = pickle.loads(held[4:end])
                del held[:end]
                if method:
                    handlers.start_soon(self._handle, methods, number, method, arguments)
                elif caller := self._callers.get(number):
                    caller.send_nowait(arguments)

    async def _handle(self, methods: object, number: int, method: str, arguments: Any) -> None:
        value, failure = None, None
        try:
            value = await getattr(methods, method)(*arguments)
        except Exception as error:
            failure = portable(error)
        if number:
            self._send(number, None, (value, failure))


def portable(error: Exception) -> OarlockError:
    """`error` in a form that is sure to be unpickled: its words and its kind."""
    if isinstance(error, OarlockError):
        plain = (RefusedError if isinstance(error, RefusedError) else OarlockError)(str(error))
        plain.kind = error.kind
        return plain
    if os.environ.get("OARLOCK_DEBUG"):
        import traceback

        traceback.print_exception(error)
    return OarlockError(f"Oarlock failed: {error!r:.300}. Please report this.")
