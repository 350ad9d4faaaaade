"""This is attrs' `frozen`, made cheaper for the classes that every start defines.

Compiling a `__repr__` for each is a third of what defining them costs, so they share one.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]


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
        cls.__repr__ = _shared_repr
        return attrs.frozen(cls, repr=False, **options)
