"""The sandbox as a library, with no agent. docs/sandbox.md has examples."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from attrs import frozen

from ..base.folders import Folders
from .backends.registry import choose_backend
from .policy.definition import Policy, load_policy
from .warm import WarmSandbox, open_warm, real_workspace

MAX_CAPTURE = 16 << 20


@frozen(kw_only=True)
class Completed:
    """How a command ended. Each stream holds its first 16 MiB."""

    exit_code: int  # 128 + N after signal N
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    denials: tuple[str, ...]  # what the sandbox refused, where that can be known


class Sandbox:
    """A live sandbox. Its /tmp, its home folder and its background jobs last until it closes."""

    def __init__(self, warm: WarmSandbox) -> None:
        self._warm = warm

    @property
    def backend(self) -> str:
        return self._warm.backend.name

    @property
    def notices(self) -> tuple[str, ...]:
        """Each part of the policy that does not hold on this host, and why."""
        return tuple(self._warm.notices)

    async def run(self, command: str | Sequence[str], *, timeout: float | None = None) -> Completed:
        """Run a line of bash, or a program with its arguments, in the workspace.

        On a time-out or cancellation, everything that the command started is stopped.
        """
        captured = {"stdout": bytearray(), "stderr": bytearray()}

        async def capture(stream: str, data: bytes) -> None:
            captured[stream] += data[: MAX_CAPTURE + 1 - len(captured[stream])]

        argv = [*self._warm.shell, command] if isinstance(command, str) else command
        if not argv:
            raise ValueError("the command is empty; name a program")
        outcome = await self._warm.execute(argv, capture, timeout=timeout)
        return Completed(
            exit_code=outcome.exit_code,
            stdout=captured["stdout"][:MAX_CAPTURE].decode(errors="replace"),
            stderr=captured["stderr"][:MAX_CAPTURE].decode(errors="replace"),
            timed_out=outcome.timed_out,
            truncated=any(len(data) > MAX_CAPTURE for data in captured.values()),
            denials=tuple(outcome.notes),
        )

    async def read_bytes(self, path: str | os.PathLike[str]) -> bytes:
        """Read a file as a command would see it. Raises OSError."""
        return await self._warm.with_files(lambda files: files.read(os.fspath(path)))

    async def write_bytes(self, path: str | os.PathLike[str], data: bytes) -> None:
        """Write a file, and any missing folders, as a command would. Raises OSError."""
        await self._warm.with_files(lambda files: files.write(os.fspath(path), data))


@asynccontextmanager
async def open_sandbox(
    workspace: str | os.PathLike[str] = ".",
    *,
    policy: Policy | str | os.PathLike[str] = "default",
    backend: str = "auto",
) -> AsyncIterator[Sandbox]:
    """Start a sandbox around `workspace`. Leaving the block ends every process in it.

    Raises ConfigError for a wrong policy, and SandboxError if no sandbox can start.
    """
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    folder = real_workspace(workspace)
    async with open_warm(await choose_backend(backend), policy, folder, Folders.find()) as warm:
        await warm.instance()
        yield Sandbox(warm)
