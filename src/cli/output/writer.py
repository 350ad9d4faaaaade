"""Writing events out without ever blocking the run on its reader."""

from __future__ import annotations

import os
import select
import stat

import trio

from ...core.events import Event
from .console import write
from .render import EventRenderer


async def show(event: Event, output: EventRenderer) -> None:
    """Raises OSError if stdout cannot be written. Progress that no one reads is dropped."""
    for descriptor, text in output.render(event):
        try:
            await write_soon(descriptor, text.encode(errors="replace"))
        except OSError:
            if descriptor == 1:
                raise


async def write_soon(descriptor: int, data: bytes) -> None:
    # The descriptor is shared with other programs, so it is not ours to make non-blocking.
    # A pipe with room takes PIPE_BUF bytes at once; for anything else, use a thread.
    small = len(data) <= select.PIPE_BUF and not stat.S_ISCHR(os.fstat(descriptor).st_mode)
    if small and select.select([], [descriptor], [], 0)[1]:
        write(descriptor, data)
    else:
        await trio.to_thread.run_sync(write, descriptor, data, abandon_on_cancel=True)
