"""This module declares `oarlock acp`, which serves an editor on stdin and stdout."""

import os
from typing import TYPE_CHECKING

from ...base.startup import fast_imports
from ...sandbox.backends import forkserver
from ..flags import MakeOptions, session_flags
from ..output.console import STDERR, STDIN, STDOUT, print_notice
from ..parsing import new_app

if TYPE_CHECKING:
    from ...config.options import Options

app = new_app()


@app.command()
@session_flags(without=("workspace", "name", "output_schema"))
def acp(*, make_options: MakeOptions) -> int:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout.

    The editor starts this command, and names each session's folder.
    """
    forkserver.connection()  # it starts on another core while we import
    with fast_imports():
        import trio

        from ...servers.acp.agent import serve_acp
        from ...servers.acp.rpc import Peer
        from ..signals import shutdown_on_signal

    async def serve(options: "Options") -> int:
        peer = Peer(*_take_standard_streams())
        work = trio.CancelScope()
        async with shutdown_on_signal(work.cancel) as shutdown:
            with work:
                await serve_acp(options, peer, print_notice)
        return shutdown.status_or(0)

    options = make_options(on_ask="wait")
    if os.isatty(STDIN):
        print_notice(
            "waiting for an editor's messages on stdin. For the terminal UI, run `oarlock`."
        )
    return trio.run(serve, options)


def _take_standard_streams() -> tuple[int, int]:
    """Return private copies of stdin and stdout, and point the originals elsewhere.

    Then no extension or child process can read the protocol's messages, or print among them.
    """
    protocol_input = os.dup(STDIN)
    protocol_output = os.dup(STDOUT)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), STDIN)
    os.dup2(STDERR, STDOUT)
    return protocol_input, protocol_output
