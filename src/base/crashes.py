"""This module reports errors that Oarlock did not expect, which are its own faults."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from .errors import OarlockError
from .folders import private_folder
from .text import printable

_KEPT_LOGS = 100


def first_cause(error: BaseException) -> BaseException:
    """Return the first real error in an exception group, or `error` if it is no group.

    When one task fails, Trio cancels its siblings, and they may fail as they unwind.
    """
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(Exception) or error).exceptions[0]
    return error


def describe_crash(error: BaseException, state_folder: Path) -> str:
    """Save the traceback of `error`, and return its first cause with the path of that log.

    With OARLOCK_DEBUG set, the traceback also goes to stderr.
    """
    import traceback

    report = "".join(traceback.format_exception(error))
    if os.environ.get("OARLOCK_DEBUG"):
        print(printable(report), file=sys.stderr)
    cause = f"{first_cause(error)!r:.300}"
    try:
        path = _save_log(report, state_folder / "crashes")
    except (OSError, OarlockError):  # a full disk may be what went wrong
        return cause
    return f"{cause} (the traceback is in {path})"


def _save_log(report: str, folder: Path) -> Path:
    path = private_folder(folder) / f"{time.time_ns()}-{os.getpid()}.log"
    path.write_text(report, "utf-8", errors="backslashreplace")
    for old_log in sorted(folder.glob("*.log"))[:-_KEPT_LOGS]:
        old_log.unlink(missing_ok=True)
    return path
