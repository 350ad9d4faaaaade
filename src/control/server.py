"""This module serves a process's control socket, which only the process's owner may use."""

from __future__ import annotations

import os
import socket
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from ..base.errors import StoreError
from ..base.folders import private_folder
from ..base.text import to_json
from .address import new_socket_name, short_path, socket_folder
from .client import remove_stale_sockets
from .lines import CommandReply, HandleCommand, LineSplitter, await_reply, handle_line

_LAST_REPLIES_SECONDS = 0.25
_BACKLOG = 128
_PEER_CREDENTIALS = struct.Struct("iII")  # struct ucred: pid, uid, gid
_DISCONNECTED = (trio.BrokenResourceError, trio.ClosedResourceError)


class ControlServer:
    """This accepts connections, and gives each command that they send to `handle`."""

    def __init__(self, handle: HandleCommand) -> None:
        self._handle = handle
        self._unsent_replies: set[trio.Event] = set()  # each is set once its reply is sent

    async def serve(self, state_folder: Path, task_status: trio.TaskStatus[None]) -> None:
        """Serve until cancelled. Raises StoreError if the socket cannot be made."""
        with trio.socket.socket(socket.AF_UNIX) as listener:
            path = await _listen(listener, state_folder)
            try:
                await trio.serve_listeners(
                    partial(self._serve_client, state_folder),
                    [trio.SocketListener(listener)],
                    task_status=task_status,  # type: ignore[arg-type]
                )
            finally:
                path.unlink(missing_ok=True)

    async def close(self) -> None:
        """Give the last replies a moment. A watcher that misses the end reads the journal."""
        with trio.move_on_after(_LAST_REPLIES_SECONDS):
            for sent in list(self._unsent_replies):
                await sent.wait()

    async def _serve_client(self, state_folder: Path, stream: trio.SocketStream) -> None:
        if _peer_uid(stream) != os.geteuid():
            return
        client = _Client(stream, state_folder)
        async with trio.open_nursery() as delayed_replies:
            while not client.has_ended:
                for line in await client.receive_lines():
                    sent = trio.Event()
                    self._unsent_replies.add(sent)
                    reply = await handle_line(line, self._handle, state_folder)
                    if reply.until:
                        delayed_replies.start_soon(self._send, client, reply, sent)
                    else:
                        await self._send(client, reply, sent)
                    if reply.events is not None:
                        return  # `watch` is the last command of a connection

    async def _send(self, client: _Client, reply: CommandReply, sent: trio.Event) -> None:
        await client.send(reply)
        self._unsent_replies.discard(sent)
        sent.set()


class _Client:
    """This is the server's end of one connection. A client that disconnects is no error."""

    def __init__(self, stream: trio.SocketStream, state_folder: Path) -> None:
        self.has_ended = False
        self._stream = stream
        self._state_folder = state_folder
        self._splitter = LineSplitter()
        self._sending = trio.Lock()

    async def receive_lines(self) -> list[bytes | None]:
        try:
            data = await self._stream.receive_some()
        except _DISCONNECTED:
            self.has_ended = True
            return []
        self.has_ended = not data
        return self._splitter.feed(bytes(data))

    async def send(self, reply: CommandReply) -> None:
        fields = await await_reply(reply, self._state_folder)
        with suppress(*_DISCONNECTED):
            async with self._sending:
                await self._send_line(to_json(fields))
                if reply.events is not None:
                    async for event in reply.events:
                        await self._send_line(event.to_json())

    async def _send_line(self, text: str) -> None:
        await self._stream.send_all(f"{text}\n".encode())


async def _listen(listener: trio.socket.SocketType, state_folder: Path) -> Path:
    """Make `listener` listen on a new socket file, and return its path."""
    folder = private_folder(socket_folder(state_folder))
    path = folder / new_socket_name()
    # The socket gets its name only once it listens, or another process could remove it as stale.
    draft = path.with_suffix(".new")
    try:
        folder.chmod(0o700)
        remove_stale_sockets(state_folder)
        with short_path(draft) as address:
            await listener.bind(address)
        listener.listen(_BACKLOG)
        draft.rename(path)
    except OSError as error:
        raise StoreError(
            f"cannot make a socket in {folder}: {error.strerror}. "
            "Set OARLOCK_HOME to a folder of yours on a local disk."
        ) from error
    return path


def _peer_uid(stream: trio.SocketStream) -> int:
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _pid, uid, _gid = _PEER_CREDENTIALS.unpack(credentials)
    return int(uid)
