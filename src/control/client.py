"""Reaching live sessions from another process. It blocks, and imports nothing heavy."""

from __future__ import annotations

import contextlib
import json
import selectors
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base.errors import OarlockError, RefusedError
from ..base.text import to_json
from .address import MAX_COMMAND_BYTES, folder_of, short_path

Json = dict[str, Any]

_LISTING_SECONDS = 5
_COMMAND_SECONDS = 90  # longer than the journal waits for a busy database


class NoAnswerError(OarlockError):
    """The command was sent, and may or may not have taken effect."""


class ControlClient:
    def __init__(self, path: Path) -> None:
        """Raises OSError."""
        self.path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines = self._socket.makefile("rb")
        try:
            self._socket.settimeout(_LISTING_SECONDS)
            with short_path(path) as address:
                self._socket.connect(address)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def ask(self, command: Json, seconds: float | None = _COMMAND_SECONDS) -> Json:
        self.send(command)
        return self.receive(seconds)

    def send(self, command: Json) -> None:
        if len(line := f"{to_json(command)}\n".encode()) > MAX_COMMAND_BYTES:
            raise RefusedError("the message is over 1 MiB. Put it in a file, and name the file.")
        with contextlib.suppress(OSError):  # `receive` finds out
            self._socket.sendall(line, socket.MSG_NOSIGNAL)

    def no_answer(self, ended: bool) -> NoAnswerError:
        what = "ended before it answered" if ended else "does not answer; it may be suspended"
        return NoAnswerError(f"Oarlock's process {self.path.name.partition('-')[0]} {what}.")

    def receive(self, seconds: float | None) -> Json:
        self._socket.settimeout(seconds)
        try:
            reply: Json = json.loads(self._lines.readline())
        except (OSError, ValueError) as error:
            raise self.no_answer(ended=not isinstance(error, TimeoutError)) from error
        if not reply["ok"]:
            raise (RefusedError if reply["error_kind"] == "refused" else OarlockError)(
                reply["error"]
            )
        return reply

    def events(self) -> Iterator[Json]:
        """After `watch`: events, until the session or its process ends."""
        self._socket.settimeout(None)
        with contextlib.suppress(ConnectionError):
            for line in self._lines:
                if line.endswith(b"\n"):
                    yield json.loads(line)


def live_sessions(state: Path, silent: list[str]) -> Iterator[tuple[Path, Json]]:
    """Each live session with its socket, as their processes answer.

    At the end, `silent` has a complaint for each process that has not.
    """
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as waiting:
        for path in folder_of(state).glob("*.sock"):
            try:
                connection = stack.enter_context(contextlib.closing(ControlClient(path)))
            except ConnectionRefusedError:
                path.unlink(missing_ok=True)  # its process was killed
            except (FileNotFoundError, BlockingIOError):
                pass
            else:
                connection.send({"command": "ps"})
                waiting.register(connection, selectors.EVENT_READ, connection)
        while waiting.get_map() and (ready := waiting.select(_LISTING_SECONDS)):
            for key, _ in ready:
                waiting.unregister(key.fileobj)
                with contextlib.suppress(NoAnswerError):
                    for session in key.data.receive(_LISTING_SECONDS)["sessions"]:
                        yield key.data.path, session
        silent += [str(key.data.no_answer(ended=False)) for key in waiting.get_map().values()]


def sweep(state: Path) -> None:
    """Remove the sockets of processes that were killed."""
    for path in folder_of(state).glob("*.sock"):
        if not Path("/proc", path.name.partition("-")[0]).exists():
            try:
                ControlClient(path).close()  # it may be alive in another PID namespace
            except ConnectionRefusedError:
                path.unlink(missing_ok=True)
            except OSError:
                pass
