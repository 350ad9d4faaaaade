"""This process's control socket, for its owner alone."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from pathlib import Path

import trio

from ..base.errors import StoreError
from ..base.folders import private_folder
from ..base.text import to_json
from .address import folder_of, short_path
from .client import sweep
from .lines import CommandReply, HandleCommand, LineSplitter, carry_out, reply_to

_LAST_REPLIES_SECONDS = 0.25
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


class ControlServer:
    def __init__(self, handle: HandleCommand) -> None:
        self._obey = handle
        self._busy: set[trio.Event] = set()

    async def serve(self, state: Path, task_status: trio.TaskStatus[None]) -> None:
        folder = private_folder(folder_of(state))
        path = folder / f"{os.getpid()}-{os.urandom(3).hex()}.sock"
        with trio.socket.socket(socket.AF_UNIX) as listener:
            try:
                folder.chmod(0o700)
                sweep(state)
                # It gets its name only once it listens, or it could be swept away as stale.
                with short_path(unnamed := path.with_suffix(".new")) as address:
                    await listener.bind(address)
                listener.listen(128)
                unnamed.rename(path)
            except OSError as error:
                raise StoreError(
                    f"cannot make a socket in {folder}: {error.strerror}. "
                    "Set OARLOCK_HOME to a folder of yours on a local disk."
                ) from error
            try:
                listeners = [trio.SocketListener(listener)]
                await trio.serve_listeners(self._attend, listeners, task_status=task_status)  # type: ignore[arg-type]
            finally:
                path.unlink(missing_ok=True)

    async def close(self) -> None:
        """Let the last replies out. A watcher that misses the end finds it in the journal."""
        with trio.move_on_after(_LAST_REPLIES_SECONDS):
            for done in list(self._busy):
                await done.wait()

    async def _attend(self, stream: trio.SocketStream) -> None:
        peer = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        if struct.unpack("iII", peer)[1] != os.geteuid():
            return
        splitter, data, sending = LineSplitter(), b"-", trio.Lock()
        async with trio.open_nursery() as waiters:
            with contextlib.suppress(*_GONE):
                while data:
                    for line in splitter.feed(data := bytes(await stream.receive_some())):
                        self._busy.add(done := trio.Event())
                        outcome = await carry_out(line, self._obey)
                        if outcome.until:
                            waiters.start_soon(self._answer, stream, sending, outcome, done)
                            continue
                        await self._answer(stream, sending, outcome, done)
                        if outcome.events is not None:
                            return  # `watch` uses the connection up

    async def _answer(
        self, stream: trio.SocketStream, sending: trio.Lock, outcome: CommandReply, done: trio.Event
    ) -> None:
        reply = await reply_to(outcome)
        with contextlib.suppress(*_GONE):
            async with sending:
                await stream.send_all(f"{to_json(reply)}\n".encode())
                if outcome.events is not None:
                    async for event in outcome.events:
                        await stream.send_all(f"{event.to_json()}\n".encode())
        self._busy.discard(done)
        done.set()
