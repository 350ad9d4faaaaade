"""This module passes work and results between the UI's asyncio loop and other threads."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def in_background(work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` in a thread. Unlike with `asyncio.to_thread`, quitting does not wait for it."""
    result = Future[T]()

    def run() -> None:
        if not result.set_running_or_notify_cancel():
            return
        try:
            result.set_result(work(*arguments))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


def thread_safe(callback: Callable[[T], None]) -> Callable[[T], None]:
    """Return a function that any thread may call, to have `callback` run in the UI's loop."""
    loop = asyncio.get_running_loop()

    def schedule(value: T) -> None:
        with suppress(RuntimeError):  # the UI has ended
            loop.call_soon_threadsafe(callback, value)

    return schedule
