"""This module has what the `oarlock repo` commands share.

They import the workflows only when called, so that help and completion stay quick.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Exit

from ....base.folders import Folders
from ...output.console import EXIT_INTERRUPTED, STDERR, STDIN, print_notice
from ...parsing import option

if TYPE_CHECKING:
    from ....workflows.context import RepoContext

T = TypeVar("T")

RepoName = Annotated[
    str | None, option("OWNER/NAME", "Default: this folder's project, or the only one.", "--repo")
]
ForgeName = Annotated[str | None, option("NAME", "Needed if there are several.", "--forge")]


def open_context() -> closing[RepoContext]:
    from ....workflows.context import RepoContext

    return closing(RepoContext(Folders.find(), print_notice))


def run_async(work: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `work`. A signal cancels it, and ends the command with its status."""
    import trio

    from ...signals import shutdown_on_signal

    async def run_until_signal() -> T:
        scope = trio.CancelScope()
        async with shutdown_on_signal(scope.cancel) as shutdown:
            with scope:
                result = await work()
        if scope.cancelled_caught:
            raise Exit(shutdown.status_or(EXIT_INTERRUPTED))
        return result

    return trio.run(run_until_signal)


def is_at_terminal() -> bool:
    """Say whether a person can see a question and answer it."""
    return os.isatty(STDIN) and os.isatty(STDERR)
