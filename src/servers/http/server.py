"""This module starts `oarlock serve`: its listener, its token, and Hypercorn."""

from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import trio
from hypercorn.config import Config, Sockets
from hypercorn.trio import serve

from ...base.errors import ConfigError, ungrouped
from ...base.files import write_atomically
from ...base.folders import Folders
from ...runtime.runtime import open_runtime
from .limits import ServerLimits
from .pool import SessionPool
from .routes import Routes

_ADDRESS = "127.0.0.1"


class Server(NamedTuple):
    """These are the settings of a server, which `run` starts."""

    limits: ServerLimits
    port: int
    token: str | None  # None means that a new one is made
    max_sessions: int
    idle_seconds: float
    notify: Callable[[str], None]

    async def run(self, ready: Callable[[str, Path | None], None], stop: trio.Event) -> None:
        """Serve until `stop` is set. `ready` is told the URL, and the token's file if any."""
        await self.limits.check(self.notify)
        with _listen(self.port) as listener, ungrouped():
            port = listener.getsockname()[1]
            with _token(self.token, port) as (token, token_file):
                async with (
                    open_runtime(on_notice=self.notify) as runtime,
                    trio.open_nursery() as nursery,
                ):
                    pool = SessionPool(
                        self.limits, runtime, nursery, self.max_sessions, self.idle_seconds
                    )

                    async def wind_down() -> None:
                        await stop.wait()
                        await pool.close_all()  # first, so that streams carry the turns' ends

                    ready(f"http://{_ADDRESS}:{port}", token_file)
                    await self._serve(Routes(pool, token), _Config(listener), wind_down)
                    nursery.cancel_scope.cancel()

    async def _serve(
        self, routes: Routes, config: Config, until: Callable[[], Awaitable[None]]
    ) -> None:
        while True:
            try:
                return await serve(routes, config, shutdown_trigger=until, mode="asgi")  # type: ignore[arg-type]
            except ExceptionGroup:
                # Some malformed HTTP/2 ends all of Hypercorn's connections. The sessions go on.
                self.notify("the HTTP server failed on a request, and was started again.")
                await trio.sleep(0.1)


class _Config(Config):
    """This configures Hypercorn to use our listener."""

    errorlog = None
    graceful_timeout = 1
    include_server_header = False

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener

    def create_sockets(self) -> Sockets:
        """Hypercorn's own would be inherited by every child process."""
        return Sockets([], [self._listener.dup()], [])


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_ADDRESS, port))
    except OSError as error:
        raise ConfigError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from None


@contextmanager
def _token(given: str | None, port: int) -> Iterator[tuple[str, Path | None]]:
    """Yield the token and its file. A new one is kept where no sandbox can see it."""
    if given:
        yield given, None
        return
    token = secrets.token_urlsafe(32)
    path = Folders.find().state / "serve" / f"{port}.token"
    write_atomically(path, token.encode())
    try:
        yield token, path
    finally:
        path.unlink(missing_ok=True)
