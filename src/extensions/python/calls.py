"""This module calls an extension's code, which may block, hang, print or exit."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import trio

from ...base.text import one_line
from ..prints import diverted_prints

Function = Callable[..., Any]

_MAX_THREADS = 256
_MAX_ERROR_CHARACTERS = 500
_EXTENSION_MODULE_PREFIX = "oarlock_"
# An error passes through these packages on its way out of an extension.
_CALLING_PACKAGES = ("oarlock", "trio", "outcome", "importlib")


class SessionFacts(NamedTuple):
    """This is what an extension is told about the session that it serves."""

    id: str
    workspace: str  # the path on the host; for a batch's task, that of its copy


# This is set only while an extension's code runs.
CURRENT_SESSION = ContextVar[SessionFacts | None]("session", default=None)
_THREAD_LIMITER = trio.lowlevel.RunVar[trio.CapacityLimiter]("extension threads")


class ExtensionError(Exception):
    """An extension failed. The text says what it raised, and where."""


async def call_extension(function: Function, seconds: float, session: SessionFacts | None) -> Any:
    """Return what `function` returns within `seconds`. Raises ExtensionError.

    A plain function that is late cannot be stopped, so it is left running in its thread.
    """
    token = CURRENT_SESSION.set(session)
    try:
        with diverted_prints(), trio.move_on_after(seconds):
            return await _run(function)
    except BaseException as error:
        if not is_extension_failure(error):
            raise
        raise ExtensionError(describe_failure(error)) from error
    finally:
        CURRENT_SESSION.reset(token)
    raise ExtensionError(f"it took over {seconds:g} s")


def is_extension_failure(error: BaseException) -> bool:
    """Say whether `error` is the extension's failure, and is not meant to stop Oarlock.

    SystemExit and asyncio's CancelledError count as failures.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(is_extension_failure(inner) for inner in error.exceptions)
    return not isinstance(error, trio.Cancelled | KeyboardInterrupt | GeneratorExit)


def describe_failure(error: BaseException) -> str:
    """Return the error in one line, with the last line of the extension that it came through."""
    in_extension = ""
    in_library = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        place = f" ({frame.f_code.co_filename}:{line})"
        if module.startswith(_EXTENSION_MODULE_PREFIX):
            in_extension = place
        elif module.partition(".")[0] not in _CALLING_PACKAGES:
            in_library = place
    summary = one_line(f"{type(error).__name__}: {error}", _MAX_ERROR_CHARACTERS)
    return summary + (in_extension or in_library)


async def _run(function: Function) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function()
    limiter = _thread_limiter()
    result = await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)
    if inspect.isawaitable(result):
        return await result
    return result


def _thread_limiter() -> trio.CapacityLimiter:
    """Return a limiter apart from Trio's own, so that hung extensions cannot starve the journal."""
    try:
        return _THREAD_LIMITER.get()
    except LookupError:
        limiter = trio.CapacityLimiter(_MAX_THREADS)
        _THREAD_LIMITER.set(limiter)
        return limiter
