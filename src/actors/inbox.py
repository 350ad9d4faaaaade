"""Actors are joined by two things: an inbox for messages, and an ack for the answer to one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, TypeVar

import trio

from ..base.waiting import Notifier

T = TypeVar("T")

_COMMAND_CAPACITY = 32


class Inbox(Generic[T]):
    """An inbox is two bounded channels with one reader, in which commands overtake data.

    So a steering message never waits behind the results of many tool calls.
    """

    def __init__(self, capacity: int = 1) -> None:
        self._send_command, self._commands = trio.open_memory_channel[T](_COMMAND_CAPACITY)
        self._send_data, self._data = trio.open_memory_channel[T](capacity)
        self._flags: list[T] = []
        self._has_messages = False
        self._arrival = Notifier()

    async def command(self, message: T) -> None:
        """Send a message that is read before any data. Wait if the inbox is full."""
        await self._put(self._send_command, message)

    async def send(self, message: T) -> None:
        """Send data. Wait if the inbox is full."""
        await self._put(self._send_data, message)

    def post(self, message: T) -> None:
        """Send data into room that is known to be free. Raises trio.WouldBlock if it is not."""
        self._send_data.send_nowait(message)
        self._wake_reader()

    def flag(self, message: T) -> None:
        """Send a command that needs no room, because saying it twice adds nothing."""
        if message not in self._flags:
            self._flags.append(message)
        self._wake_reader()

    async def receive(self) -> list[T]:
        """Wait for a message, and return all that are waiting: commands, then flags, then data."""
        await self._arrival.wait_until(lambda: self._has_messages)
        self._has_messages = False
        flags = self._flags
        self._flags = []
        return [*_drain(self._commands), *flags, *_drain(self._data)]

    async def _put(self, channel: trio.MemorySendChannel[T], message: T) -> None:
        self._wake_reader()  # first, so that a full channel is drained
        try:
            channel.send_nowait(message)
        except trio.WouldBlock:
            await channel.send(message)

    def _wake_reader(self) -> None:
        self._has_messages = True
        self._arrival.notify()


def _drain(channel: trio.MemoryReceiveChannel[T]) -> Iterator[T]:
    while True:
        try:
            yield channel.receive_nowait()
        except trio.WouldBlock:
            return


class Ack:
    """An ack tells a sender that its message has taken effect, or why it has not."""

    def __init__(self) -> None:
        self._settled = trio.Event()
        self._error: Exception | None = None

    def settle(self, error: Exception | None = None) -> None:
        """Wake the sender. Only the first call counts."""
        if not self._settled.is_set():
            self._error = error
            self._settled.set()

    async def wait(self) -> None:
        """Wait until it is settled, and raise the error if there was one."""
        await self._settled.wait()
        if self._error:
            raise self._error
