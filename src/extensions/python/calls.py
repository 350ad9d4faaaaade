"""Calling an extension's code, which may block, hang, print or exit."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TextIO

import trio

from ...base.text import one_line

Function = Callable[..., Any]


class SessionFacts(NamedTuple):
    id: str
    workspace: str  # on the host: for a batch's task, its copy


SESSION = ContextVar[SessionFacts | None]("session")  # set only while an extension's code runs
_THREADS = trio.lowlevel.RunVar[trio.CapacityLimiter]("extension threads")


class ExtensionError(Exception):
    """The text says what was raised, and where."""


async def call(function: Function, seconds: float, session: SessionFacts | None) -> Any:
    """Raises ExtensionError. A plain function that runs late cannot be stopped, and is left."""
    if not isinstance(sys.stdout, _Stdout) and sys.stdout:
        sys.stdout = _Stdout(sys.stdout)
    token = SESSION.set(session)
    try:
        with trio.move_on_after(seconds):
            if inspect.iscoroutinefunction(function):
                return await function()
            run = partial(trio.to_thread.run_sync, abandon_on_cancel=True, limiter=_threads())
            result = await run(function)
            return await result if inspect.isawaitable(result) else result
    except BaseException as error:
        if not is_its_own(error):
            raise
        raise ExtensionError(described(error)) from error
    finally:
        SESSION.reset(token)
    raise ExtensionError(f"it took over {seconds:g} s")


def is_its_own(error: BaseException) -> bool:
    """Also SystemExit and asyncio's CancelledError, but not what is meant to stop Oarlock."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_its_own, error.exceptions))
    return not isinstance(error, trio.Cancelled | KeyboardInterrupt | GeneratorExit)


def described(error: BaseException) -> str:
    """With the last line of the extension's that it came through."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(f.f_globals.get("__name__", ""), f.f_code.co_filename, n) for f, n in frames]
    own = [place for place in places if place[0].startswith("oarlock_")]
    foreign = [place for place in places if place[0].partition(".")[0] not in _NOT_THEIRS]
    where = "".join(f" ({file}:{line})" for _, file, line in (own or foreign)[-1:])
    return one_line(f"{type(error).__name__}: {error}", 500) + where


_NOT_THEIRS = ("oarlock", "trio", "outcome", "importlib")


def _threads() -> trio.CapacityLimiter:
    """Apart from Trio's own, so that functions that hang cannot starve the journal."""
    try:
        return _THREADS.get()
    except LookupError:
        _THREADS.set(limiter := trio.CapacityLimiter(256))
        return limiter


class _Stdout:
    """Sends an extension's `print` to stderr, since stdout may carry events or a protocol."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        is_extension = SESSION.get(False) is not False
        return getattr(sys.stderr if is_extension else self._real, name)
