"""Folders that several tasks share: made once, and removed some time after their last use."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Generic, TypeVar

import trio

from ..base.errors import OarlockError
from ..workspace.fs import remove_tree

T = TypeVar("T")

_KEPT_IDLE = 4


class SetupError(OarlockError):
    """A task's workspace could not be made, so the model was never asked."""

    kind = "setup"


class _Item(Generic[T]):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.users = 0
        self.making = trio.Lock()
        self.made: tuple[T] | str | None = None  # or why it could not be


class DirectoryCache(Generic[T]):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._items: dict[Hashable, _Item[T]] = {}
        self._idle: dict[Hashable, None] = {}  # the longest idle first

    @asynccontextmanager
    async def borrow(self, key: Hashable, make: Callable[[Path], Awaitable[T]]) -> AsyncIterator[T]:
        """`make` gets a path that is free. If it fails, so do those who waited for it."""
        if key not in self._items:
            self._items[key] = _Item(self._folder / os.urandom(6).hex())
        item = self._items[key]
        item.users += 1
        self._idle.pop(key, None)
        try:
            yield await self._made(item, make)
        finally:
            item.users -= 1
            if not item.users and not isinstance(item.made, tuple):
                del self._items[key]  # so that a later task tries again
            elif not item.users:
                self._idle[key] = None
            if len(self._idle) > _KEPT_IDLE:
                del self._idle[oldest := next(iter(self._idle))]
                await discard(self._items.pop(oldest).folder)

    async def _made(self, item: _Item[T], make: Callable[[Path], Awaitable[T]]) -> T:
        async with item.making:
            if item.made is None:
                try:
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    item.made = (await make(item.folder),)
                except (SetupError, OSError) as error:
                    item.made = str(error) if isinstance(error, SetupError) else cannot_copy(error)
                finally:
                    if not isinstance(item.made, tuple):
                        await discard(item.folder)
        if isinstance(item.made, str):
            raise SetupError(item.made)
        return item.made[0]


def cannot_copy(error: OSError) -> str:
    return f"cannot copy {error.filename}: {error.strerror}. Mend that, then use --retry-errors."


async def discard(folder: str | Path) -> None:
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(remove_tree, folder)
