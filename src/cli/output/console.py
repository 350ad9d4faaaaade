"""This module writes to the standard streams, and gives each outcome its exit status.

Text may come from a model or a file, so the `print_` functions strip what could control the
terminal. They write to the descriptors directly, whatever `sys.stdout` has been replaced with.
"""

from __future__ import annotations

import contextlib
import os
import select
from collections.abc import Sequence

from ...base.errors import ConfigError, OarlockError
from ...base.text import printable, to_json

STDIN = 0
STDOUT = 1
STDERR = 2

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141  # as if SIGPIPE had ended us, which is what a shell expects
EXIT_BY_STATUS = {
    "completed": 0,
    "failed": EXIT_FAILED,
    "unverified": 3,
    "budget": 4,
    "waiting": 5,
    "cancelled": EXIT_INTERRUPTED,
}


def exit_status(error: OarlockError) -> int:
    if isinstance(error, ConfigError):
        return EXIT_USAGE
    return EXIT_FAILED


def exit_status_for(succeeded: bool) -> int:
    return 0 if succeeded else EXIT_FAILED


def report_error(error: BaseException) -> int:
    """Tell the user why the command failed, and return the exit status for that."""
    from ...base.crashes import describe_crash, first_cause
    from ...base.folders import Folders

    cause = first_cause(error)
    if isinstance(cause, OarlockError):
        print_notice(str(cause))
        return exit_status(cause)
    if isinstance(cause, BrokenPipeError):
        return EXIT_BROKEN_PIPE
    if isinstance(cause, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    try:
        description = describe_crash(error, Folders.find().state)
    except (OSError, RuntimeError):  # finding the state folder may be what failed
        description = f"{cause!r:.300}"
    print_notice(f"internal error: {description}\nPlease report it.")
    return EXIT_FAILED


def write(descriptor: int, data: bytes) -> None:
    """Write all of `data`, as it is."""
    remaining = memoryview(data)
    while remaining:
        try:
            written = os.write(descriptor, remaining)
        except BlockingIOError:  # another program has made the descriptor non-blocking
            select.select([], [descriptor], [])
        else:
            remaining = remaining[written:]


def print_line(text: str) -> None:
    write(STDOUT, f"{printable(text)}\n".encode())


def print_json(value: object) -> None:
    write(STDOUT, f"{to_json(value)}\n".encode())


def print_notice(text: str) -> None:
    """Print a notice or an error on stderr, if stderr can be written."""
    with contextlib.suppress(OSError):
        write(STDERR, f"oarlock: {printable(text)}\n".encode())


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for line in format_table(rows):
        print_line(line)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each row, with the columns aligned."""
    columns = zip(*rows, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return lines
