"""The two things that actors are joined by: an inbox, and the receipt for a message."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, TypeVar

import trio

T = TypeVar("T")

_CONTROL_CAPACITY = 32


class Inbox(Generic[T]):
    """Two bounded channels with one reader. Control overtakes data."""

    def __init__(self, capacity: int = 0) -> None:
        self._control = trio.open_memory_channel[T](_CONTROL_CAPACITY)
        self._data = trio.open_memory_channel[T](max(capacity, 1))
        self._urgent: list[T] = []
        self._bell = trio.Event()

    async def command(self, message: T) -> None:
        await self._send(self._control[0], message)

    async def send(self, message: T) -> None:
        await self._send(self._data[0], message)

    def post(self, message: T) -> None:
        """Send into room that is known to be free."""
        self._data[0].send_nowait(message)
        self._bell.set()

    def flag(self, message: T) -> None:
        """A command that needs no free slot, because saying it twice adds nothing."""
        if message not in self._urgent:
            self._urgent.append(message)
        self._bell.set()

    async def receive(self) -> list[T]:
        """All that is waiting: commands, then flags, then data."""
        await self._bell.wait()
        self._bell = trio.Event()
        urgent, self._urgent = self._urgent, []
        return [*_drain(self._control[1]), *urgent, *_drain(self._data[1])]

    async def _send(self, channel: trio.MemorySendChannel[T], message: T) -> None:
        self._bell.set()  # first, so that a full channel is drained
        try:
            channel.send_nowait(message)
        except trio.WouldBlock:
            await channel.send(message)


def _drain(channel: trio.MemoryReceiveChannel[T]) -> Iterator[T]:
    try:
        while True:
            yield channel.receive_nowait()
    except trio.WouldBlock:
        return


class Ack:
    """Tells a sender that its message has taken effect, or why it has not."""

    def __init__(self) -> None:
        self._settled = trio.Event()
        self._error: Exception | None = None

    def settle(self, error: Exception | None = None) -> None:
        if not self._settled.is_set():
            self._error = error
            self._settled.set()

    async def wait(self) -> None:
        await self._settled.wait()
        if self._error:
            raise self._error
