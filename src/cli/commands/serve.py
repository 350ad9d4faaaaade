"""This module declares `oarlock serve`, which serves sessions over HTTP."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ...base.errors import ConfigError
from ...base.startup import fast_imports
from ...sandbox.backends import forkserver
from ..flags import MakeOptions, session_flags
from ..output.console import print_json, print_line, print_notice
from ..parsing import AsJson, new_app, option

if TYPE_CHECKING:
    from ...servers.http.server import Server

TOKEN_VARIABLE = "OARLOCK_SERVE_TOKEN"

_LAST_PORT = 65535

app = new_app()


@app.command()
@session_flags(without=("workspace", "name", "output_schema"), max_steps=200)
def serve(
    folders: Annotated[
        list[str] | None,
        option("DIR", "A workspace that clients may use; repeatable. Default: this folder.", "-C"),
    ] = None,
    port: Annotated[int, option("N", "The port on 127.0.0.1. With 0, a free one.")] = 0,
    max_sessions: Annotated[int, option("N", "How many sessions may be open at once.")] = 32,
    idle_seconds: Annotated[
        float, option("N", "Close a session in which nothing has happened for this long.")
    ] = 3600,
    as_json: AsJson = False,
    *,
    make_options: MakeOptions,
) -> int:
    """Serve sessions over HTTP, on loopback. No client can exceed these flags.

    Clients need a bearer token: OARLOCK_SERVE_TOKEN, or else a new one in a private file.
    """
    token = _take_token()
    _require_hypercorn()
    if not 0 <= port <= _LAST_PORT:
        raise ConfigError(f"--port is {port}; ports run from 1 to {_LAST_PORT}")
    _require_positive("--max-sessions", max_sessions)
    _require_positive("--idle-seconds", idle_seconds)
    forkserver.connection()  # it starts on another core while we import
    with fast_imports():
        import trio

        from ...servers.http.limits import ServerLimits
        from ...servers.http.server import Server

    limits = ServerLimits(make_options(), folders or ["."])
    server = Server(limits, port, token, max_sessions, idle_seconds, print_notice)
    return trio.run(_serve, server, as_json)


def _take_token() -> str | None:
    """Remove the token from the environment, so that no policy or child process can get it."""
    token = os.environ.pop(TOKEN_VARIABLE, None)
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise ConfigError(
            f"{TOKEN_VARIABLE} must be 16 or more ASCII characters, with no space. "
            "Unset it to have one made."
        )
    return token


def _require_hypercorn() -> None:
    if not find_spec("hypercorn"):
        from ...base.installation import extra_command

        raise ConfigError(f"Hypercorn is not installed. Run: {extra_command('serve')}")


def _require_positive(flag: str, value: float) -> None:
    if not value > 0:  # unlike `value <= 0`, this refuses NaN too
        raise ConfigError(f"{flag} is {value}; it must be more than 0")


async def _serve(server: "Server", as_json: bool) -> int:
    import trio

    from ..signals import shutdown_on_signal

    def print_address(url: str, token_file: Path | None) -> None:
        token_path = str(token_file) if token_file else None
        if as_json:
            print_json({"url": url, "token_file": token_path})
        else:
            print_line(f"Listening on {url}. The token is in {token_path or TOKEN_VARIABLE}")

    stopping = trio.Event()
    async with shutdown_on_signal(stopping.set) as shutdown:
        await server.run(print_address, stopping)
    return shutdown.status_or(0)
