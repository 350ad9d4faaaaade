"""This is attrs' `frozen`, made cheaper for the classes that every start defines.

attrs compiles a `__repr__`, an `__eq__` and a `__hash__` for each class, and that is most of what
defining one costs. These classes share one of each, which behave as attrs' own do. They have
no slots, for which attrs would have to make each class twice.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]


@cache
def _compared_values(cls: type[Any]) -> Callable[[object], object]:
    """Return a function that gets an instance's class and fields."""
    return attrgetter("__class__", *(field.name for field in attrs.fields(cls)))


@cache
def _hashed_values(cls: type[Any]) -> Callable[[object], object]:
    names = [field.name for field in attrs.fields(cls) if field.hash is not False]
    return attrgetter("__class__", *names)


def _shared_eq(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    values_of = _compared_values(self.__class__)
    return values_of(self) == values_of(other)


def _shared_hash(self: Any) -> int:
    return hash(_hashed_values(self.__class__)(self))


def _shared_repr(self: Any) -> str:
    names = [field.name for field in attrs.fields(type(self)) if field.repr]
    arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
    return f"{type(self).__name__}({arguments})"


if TYPE_CHECKING:
    from attrs import frozen
else:

    def frozen(cls=None, **options):
        if cls is None:
            return partial(frozen, **options)
        cls.__eq__ = _shared_eq
        cls.__hash__ = _shared_hash
        cls.__repr__ = _shared_repr
        return attrs.frozen(cls, eq=False, repr=False, slots=False, **options)
