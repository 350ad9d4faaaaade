"""What each task starts from, as a folder of the batch's own that no one changes."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

import trio

from ...base.text import one_line
from ...sandbox.paths import ALIAS
from ...workspace.fs import copy_tree
from ..directory_cache import DirectoryCache, SetupError, discard
from ..output.folder import LOCK
from ..tasks.task import Task
from ..transport.job import STATE, TaskSource


class Sources:
    def __init__(self, folder: Path, default: str, secrets: Collection[str]) -> None:
        """`default` is for a task that names no source. `secrets` are left out of every copy."""
        self._folder, self._default, self._secrets = folder, default, frozenset(secrets)
        self._shelf = DirectoryCache[TaskSource](folder)
        self._clones: dict[str, str] = {}
        self._cloning = defaultdict[str, trio.Lock](trio.Lock)
        self._disk = trio.CapacityLimiter(2)

    def borrow(self, task: Task) -> AbstractAsyncContextManager[TaskSource]:
        if task.repo:
            ref = task.ref or "HEAD"
            return self._shelf.borrow((task.repo, ref), partial(self._checkout, task.repo, ref))
        if task.inputs is not None:
            digest = _digest([json.dumps(task.inputs, sort_keys=True)])
            make = partial(_write_inputs, task.inputs, digest)
            return self._shelf.borrow(digest, partial(trio.to_thread.run_sync, make))
        original = task.workspace or self._default
        copy = partial(self._copy, original)
        return self._shelf.borrow(
            original, partial(trio.to_thread.run_sync, copy, limiter=self._disk)
        )

    def _copy(self, original: str, folder: Path) -> TaskSource:
        copy_tree(original, str(folder), self._is_secret, trio.from_thread.check_cancelled)
        return TaskSource(str(folder), _digest(_stamps(str(folder))), original)

    def _is_secret(self, path: str) -> bool:
        """An earlier batch's results have patches, and the evidence of hidden tests."""
        return path in self._secrets or os.path.exists(f"{path}/{STATE}/{LOCK}")

    async def _checkout(self, repo: str, ref: str, folder: Path) -> TaskSource:
        """Fetched, not cloned: so it has the commit's ancestors and their tags, and no more."""
        clone = await self._clone(repo)
        name = f"{ref}^{{commit}}"
        try:
            commit = await _git("-C", clone, "rev-parse", "--verify", "--end-of-options", name)
        except SetupError:
            raise SetupError(f"{repo} has no commit, branch or tag {ref!r}. Correct ref.") from None
        async with self._disk:
            await _git("init", "-q", "--template=", "-b", "main", str(folder))
            git = partial(_git, "-C", str(folder), "-c", "core.logAllRefUpdates=false")
            quiet = ("-q", "--no-write-fetch-head", "--no-auto-gc")
            await git("fetch", *quiet, "--update-shallow", "-u", clone, f"{commit}:refs/heads/main")
            await git("-c", "core.autocrlf=false", "read-tree", "--reset", "-u", "HEAD")
        return TaskSource(str(folder), _digest([commit]), ALIAS)

    async def _clone(self, repo: str) -> str:
        async with self._cloning[repo]:
            if repo not in self._clones:
                clone = str(self._folder / f"{_digest([repo])}.git")
                await discard(clone)  # what a cancelled task left
                await _git("clone", "-q", "--mirror", "--", repo, clone)
                self._clones[repo] = clone
        return self._clones[repo]


def _write_inputs(inputs: dict[str, str], digest: str, folder: Path) -> TaskSource:
    folder.mkdir()
    for name, text in inputs.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        if text.startswith("#!"):
            path.chmod(0o755)
    return TaskSource(str(folder), digest, ALIAS)


def _stamps(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders.sort()
        for path in (f"{parent}/{name}" for name in sorted(files + folders)):
            name = path.removeprefix(folder)
            if os.path.islink(path):
                yield f"{name} {os.readlink(path)}"
            elif os.path.isfile(path) and name != "/.git/index":  # `git status` rewrites that
                status = os.lstat(path)
                yield f"{name} {status.st_mode} {status.st_size} {status.st_mtime_ns}"


def _digest(parts: Iterator[str] | list[str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(os.fsencode(part) + b"\0")
    return digest.hexdigest()


async def _git(*arguments: str) -> str:
    """On the host, and only ever on repositories that no agent has had."""
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    try:
        done = await trio.run_process(
            ["git", "-c", "core.hooksPath=/dev/null", *arguments],
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            env=environment | {"GIT_TERMINAL_PROMPT": "0"},
            start_new_session=True,
        )
    except FileNotFoundError:
        raise SetupError("a task with a repo needs git. Install it.") from None
    if done.returncode:
        complaint = one_line(done.stderr.decode(errors="replace"), 300)
        raise SetupError(f"git failed: {complaint} Check repo, then use --retry-errors.")
    return done.stdout.decode().strip()
