"""A check is an async function with a name. This module collects them into lists."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

from .harness import Harness

_Function = TypeVar("_Function", bound=Callable[..., Awaitable[None]])


class ConformanceCheck(NamedTuple):
    name: str
    run: Callable[[Harness], Awaitable[None]]
    slow: bool  # then it runs only with --full


class Checks(list[ConformanceCheck]):
    """This lists one module's checks, in the order in which they are written."""

    def add(
        self, name: str, slow: bool = False, **arguments: object
    ) -> Callable[[_Function], _Function]:
        """Return a decorator that adds a function as a check, to be called with `arguments`.

        Stack several to make several checks of one function.
        """
        position = len(self)  # stacked decorators are made from the top, but applied from below

        def register(function: _Function) -> _Function:
            self.insert(position, ConformanceCheck(name, partial(function, **arguments), slow))
            return function

        return register
