"""A check is the user's own test of whether the work is done."""

from __future__ import annotations

import inspect
import posixpath
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from attrs import field

from ..base.errors import ConfigError
from ..base.values import frozen


class Verdict(NamedTuple):
    """A checker of your own returns a verdict. The model is shown `evidence`."""

    passed: bool
    evidence: str = ""


Checker = Callable[[Any], Awaitable[Verdict | bool]]


def _tuple(paths: Iterable[str]) -> tuple[str, ...]:
    if isinstance(paths, str):
        return (paths,)
    return tuple(paths)


def _is_async(checker: Checker) -> bool:
    if inspect.iscoroutinefunction(checker):
        return True
    return inspect.iscoroutinefunction(type(checker).__call__)


@frozen
class Check:
    """A check decides whether the work is done.

    `run` is a line of bash that exits 0, or an async function of an `oarlock.sandbox.Sandbox`.
    Raises ConfigError for a value that cannot be right.
    """

    run: str | Checker
    # By path: what exists only while the check runs, such as hidden tests.
    files: Mapping[str, str | bytes] = field(factory=dict, kw_only=True)
    # The files that the record vouches for. By default, all that changed.
    outputs: tuple[str, ...] = field(default=(), converter=_tuple, kw_only=True)
    # Run it once, at the end, and tell the model nothing.
    grade_only: bool = field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.run, str):
            if not self.run.strip() or "\0" in self.run:
                raise ConfigError("the check is not a command. Give one, such as 'make test'.")
        elif not _is_async(self.run):
            raise ConfigError("a checker must be an `async def` that takes the sandbox.")
        for path in (*self.files, *self.outputs):
            problem = path_fault(path)
            if problem:
                raise ConfigError(problem)


class PythonCheck(Check):
    """This is the check that a task's `checks` field makes. Its `run` is Python source."""


def path_fault(path: str) -> str:
    """Say why `path` cannot name a file in a workspace. The text is empty if it can."""
    parts = path.split("/")
    if path.startswith("/") or ".." in parts:
        return f"{path!r} would leave the workspace; write a relative path without '..'"
    if posixpath.normpath(path) == "." or not path.isprintable() or path.endswith("/"):
        return f"{path!r} is not a file's name; write one such as src/main.py"
    if ".git" in parts or any(len(part.encode()) > 255 for part in parts):
        return f"{path!r} is in .git, or has too long a name; choose another"
    return ""
