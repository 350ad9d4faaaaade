"""What a check works with: scratch folders, listeners, sandboxes, and the rule for a denial."""

from __future__ import annotations

import contextlib
import os
import py_compile
import shutil
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import trio
from attrs import evolve

from ...base.folders import Folders
from ...base.text import one_line
from ..api import Sandbox
from ..backends.registry import Backend, load_backend
from ..policy.definition import Filesystem, Network, Policy
from ..warm import WarmSandbox, open_warm
from . import probe

_PYTHON = os.path.realpath(sys.executable)
_PROBE_SECONDS = 120


class FailedError(Exception):
    pass


class SkippedError(Exception):
    """This host lacks what the check is about."""


class SandboxSetup(NamedTuple):
    policy: Policy = Policy()
    without: tuple[str, ...] = ()
    backend: str | None = None  # other than the one under test
    workspace: Path | None = None
    folders: Folders | None = None
    environ: Mapping[str, str] = os.environ


def files(**settings: Any) -> Policy:
    for key in settings.keys() & {"read", "write", "hide"}:
        settings[key] = tuple(map(str, settings[key]))
    return Policy(Filesystem(**settings))


def allowing(*hosts: str) -> Policy:
    return Policy(network=Network("allow-list", hosts))


HOST_NETWORK = Policy(network=Network("host"))
DEFAULT = SandboxSetup()

# Tries something in a sandbox, and says whether it worked.
Attempt = Callable[[WarmSandbox], Awaitable[bool]]


Run = Callable[["Harness"], Awaitable[None]]


class ConformanceCheck(NamedTuple):
    name: str
    run: Run
    slow: bool = False


class Harness:
    def __init__(self, backend: Backend, scratch: Path, nursery: trio.Nursery) -> None:
        self.backend = backend
        self.nursery = nursery
        self._scratch = scratch
        self._probe = scratch / "probe/probe.pyc"
        if not self._probe.exists():
            py_compile.compile(probe.__file__, str(self._probe), doraise=True)
        self._workspace = self.folder()

    def folder(self, contents: Mapping[str, str] = {}) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        for name, text in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder

    def canary(self) -> Path:
        return self.folder({"canary": "CANARY"}) / "canary"

    async def listen(self, address: str = "127.0.0.1", tls: ssl.SSLContext | None = None) -> int:
        """The port of a new web server on loopback, which says CANARY."""

        async def answer(plain: trio.SocketStream) -> None:
            stream = trio.SSLStream(plain, tls, server_side=True) if tls else plain
            with contextlib.suppress(trio.BrokenResourceError):
                await stream.receive_some()
                await stream.send_all(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nCANARY")

        (listener,) = await trio.open_tcp_listeners(0, host=address)
        await self.nursery.start(trio.serve_listeners, answer, [listener])
        return int(listener.socket.getsockname()[1])

    @contextlib.asynccontextmanager
    async def sandbox(self, setup: SandboxSetup = DEFAULT) -> AsyncIterator[WarmSandbox]:
        shown = setup.policy.filesystem
        needed = (str(self._probe.parent), _PYTHON, os.path.realpath(f"{sys.base_prefix}/lib"))
        policy = evolve(setup.policy, filesystem=evolve(shown, read=(*needed, *shown.read)))
        async with open_warm(
            load_backend(setup.backend) if setup.backend else self.backend,
            policy,
            str(setup.workspace or self._workspace),
            setup.folders or Folders.find(self._scratch / "oarlock"),
            environ=setup.environ,
            without=setup.without,
        ) as warm:
            yield warm

    def command(self, *arguments: object) -> list[str]:
        return [_PYTHON, "-I", "-S", str(self._probe), *map(str, arguments)]

    def probe(self, *arguments: object) -> Attempt:
        async def attempt(warm: WarmSandbox) -> bool:
            done = await Sandbox(warm).run(self.command(*arguments), timeout=_PROBE_SECONDS)
            at_limit = done.exit_code and any(text.startswith("The limit") for text in done.denials)
            if done.exit_code not in (0, probe.REFUSED) and not at_limit:
                raise FailedError(
                    f"the probe broke ({done.exit_code}): {one_line(done.stderr[-300:])}"
                )
            return done.exit_code == 0

        return attempt

    async def denied(
        self,
        attempt: Attempt,
        *,
        unless: SandboxSetup,
        under: SandboxSetup = DEFAULT,
        optional: bool = False,
    ) -> None:
        """The attempt must fail `under` one set-up, and work under the one that lacks the guard."""
        async with self.sandbox(under) as guarded:
            worked = await attempt(guarded)
        if not worked:
            async with self.sandbox(unless) as unguarded:
                return judge(worked, await attempt(unguarded), optional)
        return judge(worked, True)

    async def works(self, warm: WarmSandbox, command: str | list[str]) -> str:
        done = await Sandbox(warm).run(command, timeout=_PROBE_SECONDS)
        if done.exit_code:
            raise FailedError(one_line(f"exit code {done.exit_code}: {done.stderr[-300:]}"))
        return done.stdout.strip()


def judge(worked_guarded: bool, worked_unguarded: bool, optional: bool = False) -> None:
    if worked_guarded:
        raise FailedError("it was NOT denied")
    if not worked_unguarded:
        raise (SkippedError if optional else FailedError)("it fails without the guard too")


async def ignore_output(stream: str, data: bytes) -> None:
    pass


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise FailedError(f"expected {wanted!r}, found {found!r}")


def need(program: str) -> None:
    if not shutil.which(program):
        raise SkippedError(f"{program} is not installed")


class Checks(list[ConformanceCheck]):
    def add(self, name: str, slow: bool = False) -> Callable[[Run], Run]:
        def register(run: Run) -> Run:
            self.append(ConformanceCheck(name, run, slow))
            return run

        return register
