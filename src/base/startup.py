"""These are the tricks that keep Oarlock's start and exit fast, gathered in one place.

Most of a short run's time goes into imports. Three more habits serve the same end: a command's
module is imported only when it is called, a heavy library is imported inside the function that
needs it, and `values.frozen` defines classes more cheaply than attrs does by default.
"""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn, cast


def begin_imports() -> None:
    """Call this first in a process of Oarlock's own, and never in a library user's."""
    gc.disable()  # imports make no garbage, and collecting during them costs 15 ms
    # httpx imports its own command line if it can, and that loads click and rich.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def finish_imports() -> None:
    """Collect garbage again, before any work that can last. What is imported is never scanned."""
    gc.freeze()
    gc.enable()


@contextmanager
def fast_imports() -> Iterator[None]:
    """Put `begin_imports` and `finish_imports` around a block that only imports."""
    begin_imports()
    try:
        yield
    finally:
        finish_imports()


def exit_now(status: int) -> NoReturn:
    """Exit without tearing modules down, which takes 30 ms. All must be closed and flushed."""
    os._exit(status)


def lazy_exports(package: str, homes: dict[str, str]) -> Callable[[str], object]:
    """Return a module `__getattr__` that imports each public name on first use.

    `homes` gives each name's module, relative to `package`.
    """

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], package), name)

    return find


def lazy_regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Return a pattern that is compiled when one of its methods is first used.

    Modules that every run imports use this. Their patterns are mostly for errors that a run never
    meets, and compiling them all takes 10 ms.
    """
    return cast(re.Pattern[str], _LazyPattern(pattern, flags))


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = (pattern, flags)

    def __getattr__(self, name: str) -> object:
        attribute = getattr(re.compile(*self._arguments), name)
        setattr(self, name, attribute)  # from now on it is found without this method
        return attribute
