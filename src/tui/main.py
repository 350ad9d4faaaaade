"""The UI's life: starting, signals, and leaving the terminal as it was."""

from __future__ import annotations

import asyncio
import math
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio

from ..base.errors import ConfigError, OarlockError
from ..base.threaded import in_thread
from ..config.options import Options
from ..config.settings import Settings
from ..runtime.runtime import Runtime, open_runtime
from .app import App
from .commands.model import typed_out
from .commands.pickers import pick_session
from .commands.registry import handle
from .commands.session import enter
from .session.connections import Host

_SWITCH_SECONDS = 0.0005  # how long the runtime's thread may keep a key waiting for the GIL
_UNSANDBOXED = "With --sandbox none, a command can do all that you can: to files, keys and hosts."


def run(flags: Options, settings: Settings, session: str | None, images: Sequence[str]) -> int:
    """`session`: None for a new one, and "" to pick one. Gives the exit status."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    return asyncio.run(_main(flags, settings, session, images))


@asynccontextmanager
async def _runtime(notify: Callable[[str], None]) -> AsyncIterator[tuple[Runtime, trio.Nursery]]:
    async with open_runtime(on_notice=notify) as runtime, trio.open_nursery() as nursery:
        yield runtime, nursery


async def _main(
    flags: Options, settings: Settings, session: str | None, images: Sequence[str]
) -> int:
    loop, told = asyncio.get_running_loop(), set[str]()

    def notice(text: str) -> None:
        if text not in told:  # each reopening would repeat it
            told.add(text)
            app.warn(text)

    def notify(text: str) -> None:
        with suppress(RuntimeError):  # the UI has ended
            loop.call_soon_threadsafe(notice, text)

    def heed(number: int) -> None:
        # A second signal ends it at once, but a hang-up comes twice: the shell passes it on.
        if not app.terminal.is_running and number != signal.SIGHUP:
            os._exit(128 + number)
        app.quit(128 + number)

    def mishap(_: object, about: dict[str, Any]) -> None:
        """A fault in drawing would come again with the frame that told of it."""
        error = about.get("exception") or RuntimeError(about["message"])
        app.quit(error) if "handle" in about else app.report(error)

    with in_thread(_runtime(notify)) as ((runtime, nursery), call):
        app = App(Host(runtime, nursery, call), flags, settings)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, heed, number)
        loop.set_exception_handler(mishap)
        try:
            return await app.terminal.run_async(
                partial(app.start, _begin(app, session, images)),
                set_exception_handler=False,
                handle_sigint=False,
            )
        except EOFError:
            return 128 + signal.SIGHUP
        finally:
            await _leave(app)


async def _begin(app: App, session: str | None, images: Sequence[str]) -> None:
    """With no session there is nothing to show, so here a failure ends the UI."""
    async with app.in_order:
        try:
            await _open_first(app, session)
        except OarlockError as error:
            return app.quit(error)
        if not app.talk.id:
            return app.quit()
        for warning in app.keymap.warnings:
            app.warn(warning)
        for image in images:
            await handle(app, f"/image {os.path.abspath(os.path.expanduser(image))}")
    return None


async def _open_first(app: App, session: str | None) -> None:
    if app.flags.sandbox == "none" and not await typed_out(app, "unsandboxed", _UNSANDBOXED):
        raise ConfigError("nothing was started. Type the word, or leave out --sandbox none.")
    if session is None:
        await app.talk.open(app.talk.options)
    elif session := session or await pick_session(app):
        await enter(app, session, app.flags)


async def _leave(app: App) -> None:
    talk, was_attached = app.talk, app.talk.is_attached
    app.painter.erase()
    shutil.rmtree(app.scratch, ignore_errors=True)
    await talk.close()
    talk.transcript.leave()
    if was_attached:
        app.tell(f"Detached; the session goes on. To return: oarlock resume {talk.id}")
    elif talk.status.seq and talk.journal == app.folders.state:
        app.tell(f"To go on: oarlock resume {talk.id}")
    app.print_finished(math.inf)
    app.painter.erase()
