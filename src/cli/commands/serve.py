"""`oarlock serve`: its flags."""

import gc
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ...base.errors import ConfigError, ungrouped
from ...sandbox.backends import forkserver
from .. import flags
from ..flags import valued
from ..output.console import complain, say, say_json
from ..parsing import Json, new_app

if TYPE_CHECKING:
    from ...servers.http.server import Server

TOKEN_VARIABLE = "OARLOCK_SERVE_TOKEN"

app = new_app()


@app.command()
@flags.session_flags("workspace", "name", "output_schema", max_steps=200)
def serve(
    folders: Annotated[
        list[str] | None,
        valued("DIR", "A workspace that clients may use; repeatable. Default: this folder.", "-C"),
    ] = None,
    port: Annotated[int, valued("N", "The port on 127.0.0.1. With 0, a free one.")] = 0,
    max_sessions: Annotated[int, valued("N", "How many sessions may be open at once.")] = 32,
    idle_seconds: Annotated[
        float, valued("N", "Close a session in which nothing has happened for this long.")
    ] = 3600,
    json: Json = False,
    *,
    make_options: flags.MakeOptions,
) -> int:
    """Serve sessions over HTTP, on loopback. No client can exceed these flags.

    Clients need a bearer token: OARLOCK_SERVE_TOKEN, or else a new one in a private file.
    """
    token = _take_token()
    if not find_spec("hypercorn"):
        from ...base.installation import extra_command

        raise ConfigError(f"Hypercorn is not installed. Run: {extra_command('serve')}")
    if not 0 <= port < 65536:
        raise ConfigError(f"--port is {port}; ports run from 1 to 65535")
    for flag, value in (("--max-sessions", max_sessions), ("--idle-seconds", idle_seconds)):
        if not value > 0:
            raise ConfigError(f"{flag} is {value}; it must be more than 0")
    forkserver.connection()  # it starts on the other core while we import

    import trio

    from ...servers.http.limits import ServerLimits
    from ...servers.http.server import Server

    gc.freeze()
    gc.enable()
    options = make_options()
    terms = ServerLimits(options, folders or ["."])
    return trio.run(_serve, Server(terms, port, token, max_sessions, idle_seconds, complain), json)


def _take_token() -> str | None:
    """It leaves the environment, so that no policy can pass it on and no child inherits it."""
    token = os.environ.pop(TOKEN_VARIABLE, None)
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise ConfigError(
            f"{TOKEN_VARIABLE} must be 16 or more ASCII characters, with no space. "
            "Unset it to have one made."
        )
    return token


async def _serve(server: "Server", as_json: bool) -> int:
    import trio

    from ..signals import heed_signals

    statuses, stopped = [0], trio.Event()

    def stop(status: int) -> None:
        statuses.append(status)
        stopped.set()

    def ready(url: str, token_file: Path | None) -> None:
        if as_json:
            say_json({"url": url, "token_file": token_file and str(token_file)})
        else:
            say(f"Listening on {url}. The token is in {token_file or TOKEN_VARIABLE}")

    with ungrouped():
        async with trio.open_nursery() as nursery:
            await nursery.start(heed_signals, stop)
            await server.run(ready, stopped)
            nursery.cancel_scope.cancel()
    return statuses[-1]
