"""Running a task's `setup`, once for each digest, and keeping the result in the cache."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import shlex
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import evolve

from ...base.folders import private_folder
from ...runtime.services import RuntimeServices
from ...sandbox.backends.registry import Backend
from ...sandbox.mounts.mapping import WorkspaceMapping
from ...sandbox.mounts.mount import Mount
from ...sandbox.paths import within
from ...tools.capture import Capture
from ...workspace.fs import built_in_place_of, copy_tree, remove_tree
from ..directory_cache import DirectoryCache, SetupError, discard
from ..output.folder import take_lock
from ..transport.job import TaskSetup, TaskSource

DEFAULT_SECONDS = 3600
_UNUSED_SECONDS = 30 * 86_400
_SHOWN_BYTES = 2000
_HARVEST = "/setup-home"


class PreparedWorkspace(NamedTuple):
    """What a task's copy is made from."""

    workspace: str
    is_set_up: bool = False
    home: str = ""  # what setup left in HOME

    def view(self, copy: str, at: str, secrets: tuple[str, ...]) -> WorkspaceMapping:
        """Only what setup installed goes on PATH, and nothing that an agent makes later."""
        made = {f"{at}/.venv/bin": f"{self.workspace}/.venv/bin"} if self.is_set_up else {}
        if self.home:
            made[os.path.realpath(Path.home()) + "/.local/bin"] = f"{self.home}/.local/bin"
        programs = [inside for inside, path in made.items() if os.path.isdir(path)]
        return WorkspaceMapping(copy, at, self.home, programs=tuple(programs), secrets=secrets)


class SetupCache:
    def __init__(
        self, services: RuntimeServices, backend: Backend, cache: Path, scratch: Path
    ) -> None:
        self._services, self._backend = services, backend
        self._cache = cache / "setups"
        self._shelf = DirectoryCache[PreparedWorkspace](scratch)
        self._disk = trio.CapacityLimiter(2)

    @contextlib.asynccontextmanager
    async def copy_to(
        self, copy: str, source: TaskSource, setup: TaskSetup | None
    ) -> AsyncIterator[PreparedWorkspace]:
        """Make `copy`, and give what it is the same as."""
        if not self._backend.isolates:
            # A venv cannot move, and with no sandbox each copy has a path of its own.
            try:
                await self._copy(source.folder, copy)
                await trio.to_thread.run_sync(_detach, copy, source.at)
                if setup:
                    await self._run(setup, WorkspaceMapping(copy, copy), "")
                await self._copy(copy, f"{copy}-base")
                yield PreparedWorkspace(f"{copy}-base", bool(setup))
            finally:
                await discard(f"{copy}-base")
        elif setup:
            digest = _digest(source, setup)
            async with self._shelf.borrow(digest, partial(self._cached, source, setup)) as base:
                await self._copy(base.workspace, copy)
                yield base
        else:
            await self._copy(source.folder, copy)
            yield PreparedWorkspace(source.folder)

    async def _copy(self, source: str, target: str) -> None:
        tick = trio.from_thread.check_cancelled
        await trio.to_thread.run_sync(
            copy_tree, source, target, lambda path: False, tick, limiter=self._disk
        )

    async def _cached(self, source: TaskSource, setup: TaskSetup, _: Path) -> PreparedWorkspace:
        folder = private_folder(self._cache).resolve() / _digest(source, setup)
        with folder.with_suffix(".lock").open("w") as lock:  # which also dates its last use
            await take_lock(lock.fileno(), math.inf)
            if not folder.exists():
                await trio.to_thread.run_sync(self._tidy, folder)
                with built_in_place_of(folder) as draft:
                    await self._copy(source.folder, workspace := f"{draft}/workspace")
                    home = Mount("rw", _HARVEST, str(private_folder(draft / "home")))
                    await self._run(
                        setup, WorkspaceMapping(workspace, source.at, extra=(home,)), _HARVEST
                    )
        return PreparedWorkspace(f"{folder}/workspace", True, f"{folder}/home")

    async def _run(self, setup: TaskSetup, view: WorkspaceMapping, harvest: str) -> None:
        capture = Capture(_SHOWN_BYTES, None, 0, as_screen=True)
        seconds = setup.policy.limits.seconds

        async def on_output(stream: str, data: bytes) -> None:
            capture.add(data)

        async with self._services.open_sandbox(self._backend, setup.policy, view) as sandbox:
            commands = [setup.command]
            if harvest and sandbox.plan.home != view.at:  # `pip install --user`, cargo and the like
                home = shlex.quote(sandbox.plan.home)
                commands.append(f"rm -rf {home}/.cache/pip 2>/dev/null; cp -ax {home}/. {harvest}")
            for command in commands:
                argv, limit = [*sandbox.shell, command], seconds or DEFAULT_SECONDS
                outcome = await sandbox.execute(argv, on_output, timeout=limit)
                if outcome.exit_code or outcome.timed_out:
                    what = "timed out" if outcome.timed_out else f"exited {outcome.exit_code}"
                    detail = "\n".join([capture.text().strip(), *outcome.notes])
                    raise SetupError(f"setup {what}. Correct it, or its setup_policy.\n{detail}")

    def _tidy(self, folder: Path) -> None:
        """Remove drafts of `folder` that a killed process left, and what has long been unused."""
        for draft in self._cache.glob(f".{folder.name}-*"):
            remove_tree(draft)
        for lock in self._cache.glob("*.lock"):
            with contextlib.suppress(OSError):
                if lock.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    lock.unlink()
                    gone = lock.with_suffix("").rename(lock.with_name(f".{lock.stem}-unused"))
                    remove_tree(gone)


def _detach(copy: str, original: str) -> None:
    """With no sandbox, what points at the original would reach it."""
    if os.path.isfile(f"{copy}/.git"):  # a linked worktree's
        os.unlink(f"{copy}/.git")
    for parent, folders, files in os.walk(copy):
        for link in filter(os.path.islink, (f"{parent}/{name}" for name in folders + files)):
            if within(target := os.readlink(link), original):
                os.unlink(link)
                os.symlink(copy + target.removeprefix(original), link)


def _digest(source: TaskSource, setup: TaskSetup) -> str:
    """PATH stands for the toolchains that setup sees."""
    policy = evolve(setup.policy, name="", file=None)
    host = (os.environ.get("PATH"), os.environ.get("HOME"))
    return hashlib.sha256(repr((source[1:], setup.command, policy, host)).encode()).hexdigest()
