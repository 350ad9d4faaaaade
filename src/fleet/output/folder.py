"""The batch's folder, held by one batch at a time."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from ...base.errors import ConfigError
from ...base.folders import private_folder
from ..directory_cache import discard
from ..transport.job import STATE

LOCK = "batch.lock"
_PATIENCE_SECONDS = 3  # a killed batch's workers hold the lock for a moment longer


@contextlib.asynccontextmanager
async def hold_folder(out: Path) -> AsyncIterator[int]:
    """Gives the lock's descriptor. What is in `scratch` lasts only while it is held."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = (private_folder(out / STATE) / LOCK).open("w")
        (out / STATE / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigError(f"cannot use {out}: {error.strerror}. Choose another --out.") from None
    with lock:
        if not await take_lock(lock.fileno(), _PATIENCE_SECONDS):
            raise ConfigError(f"another batch is running in {out}. Wait, or choose another --out.")
        await _clear(out)
        try:
            yield lock.fileno()
        finally:
            await _clear(out)


async def take_lock(descriptor: int, seconds: float) -> bool:
    with trio.move_on_after(seconds):
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            await trio.sleep(0.05)
    return False


async def _clear(out: Path) -> None:
    for name in ("scratch", "checks"):
        await discard(out / STATE / name)
