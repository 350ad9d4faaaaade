"""`oarlock acp`: its flags, and its standard streams."""

import gc
import os
from typing import TYPE_CHECKING

from ...base.errors import ungrouped
from ...sandbox.backends import forkserver
from .. import flags
from ..output.console import complain
from ..parsing import new_app

if TYPE_CHECKING:
    from ...config.options import Options

app = new_app()


@app.command()
@flags.session_flags("workspace", "name", "output_schema")
def acp(
    *,
    make_options: flags.MakeOptions,
) -> int:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout.

    The editor starts this command, and names each session's folder.
    """
    forkserver.connection()  # it starts on the other core while we import

    import trio

    options = make_options(on_ask="wait")
    if os.isatty(0):
        complain("waiting for an editor's messages on stdin. For the terminal UI, run `oarlock`.")
    return trio.run(_serve, options)


async def _serve(options: "Options") -> int:
    import trio

    from ...servers.acp.agent import serve_acp
    from ...servers.acp.rpc import Peer
    from ..signals import heed_signals

    gc.freeze()
    gc.enable()
    peer, statuses, work = Peer(*_take_streams()), [0], trio.CancelScope()

    def stop(status: int) -> None:
        statuses.append(status)
        work.cancel()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            await nursery.start(heed_signals, stop)
            with work:
                await serve_acp(options, peer, complain)
            nursery.cancel_scope.cancel()
    return statuses[-1]


def _take_streams() -> tuple[int, int]:
    """What an extension or a child process prints or reads must not be taken for the protocol."""
    streams = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams
