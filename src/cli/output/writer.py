"""This module writes output from async code, so that a slow reader never blocks the run."""

from __future__ import annotations

import os
import select
import stat

import trio

from ...core.events import Event
from .console import STDOUT, write
from .render import EventRenderer


async def write_event(event: Event, renderer: EventRenderer) -> None:
    """Write an event. Raises OSError if stdout fails; progress that no one reads is dropped."""
    for descriptor, text in renderer.render(event):
        try:
            await write_async(descriptor, text.encode(errors="replace"))
        except OSError:
            if descriptor == STDOUT:
                raise


async def write_async(descriptor: int, data: bytes) -> None:
    # Other programs share the descriptor, so we may not make it non-blocking.
    if _can_write_at_once(descriptor, len(data)):
        write(descriptor, data)
    else:
        await trio.to_thread.run_sync(write, descriptor, data, abandon_on_cancel=True)


def _can_write_at_once(descriptor: int, size: int) -> bool:
    """A pipe that has room takes PIPE_BUF bytes without blocking. A terminal promises nothing."""
    if size > select.PIPE_BUF or stat.S_ISCHR(os.fstat(descriptor).st_mode):
        return False
    _, writable, _ = select.select([], [descriptor], [], 0)
    return bool(writable)
