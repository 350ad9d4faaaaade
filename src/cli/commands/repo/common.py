"""What the `repo` commands share."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Exit, Option

from ....base.errors import ungrouped
from ....base.folders import Folders
from ....base.text import printable
from ...output.console import complain

if TYPE_CHECKING:
    from ....workflows.context import RepoContext

T = TypeVar("T")

Repo = Annotated[
    str | None,
    Option("--repo", metavar="OWNER/NAME", help="Default: this folder's project, or the only one."),
]
ForgeName = Annotated[
    str | None, Option("--forge", metavar="NAME", help="Needed if there are several.")
]


def open_desk() -> closing[RepoContext]:
    from ....workflows.context import RepoContext

    gc.enable()
    return closing(RepoContext(Folders.find(), complain))


def wait_for(work: Callable[[], Awaitable[T]]) -> T:
    """A signal ends it in good order, with that signal's exit status."""
    import trio

    from ...signals import heed_signals

    async def main() -> T:
        statuses: list[int] = []
        with ungrouped():
            async with trio.open_nursery() as nursery:
                scope = trio.CancelScope()

                def stop(status: int) -> None:
                    statuses.append(status)
                    scope.cancel()

                await nursery.start(heed_signals, stop)
                with scope:
                    result = await work()
                nursery.cancel_scope.cancel()
        if scope.cancelled_caught:
            raise Exit(statuses[0])
        return result

    return trio.run(main)


def has_person(as_json: bool) -> bool:
    return not as_json and os.isatty(0) and os.isatty(2)


def pick(question: str, *choices: str) -> str | None:
    """One of `choices`, by its start. None for an empty line, or the end of input."""
    while True:
        print(printable(f"{question} [{'/'.join(choices)}] "), end="", file=sys.stderr, flush=True)
        if not (typed := os.read(0, 4096).decode(errors="replace").strip().lower()):
            return None
        if chosen := [choice for choice in choices if choice.startswith(typed)]:
            return chosen[0]


def drop_typed_ahead() -> None:
    """A yes must come after what it is a yes to."""
    import termios

    termios.tcflush(0, termios.TCIFLUSH)
