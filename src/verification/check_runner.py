"""Running the check, in a sandbox of its own, and keeping proof of what it tested."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import inspect
import json
import os
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import trio
from attrs import evolve

from ..base.errors import OarlockError
from ..base.text import one_line, well_formed
from ..core import records as r
from ..core.check import Check, PythonCheck, Verdict
from ..sandbox.api import Sandbox
from ..sandbox.command import Stdio
from ..sandbox.files import rooted_at
from ..sandbox.inside import syscalls
from ..sandbox.paths import within
from ..sandbox.warm import WarmSandbox
from ..store.artifacts import Artifacts
from ..tools.capture import Capture
from ..workspace.baseline import Baseline, digest_of
from ..workspace.fs import MAX_FILE_BYTES, copy_tree, listing, pieces, remove_tree, status_of

# Takes the folder to show as the workspace, and more paths to protect in it.
OpenSandbox = Callable[[str, tuple[str, ...]], AbstractAsyncContextManager[WarmSandbox]]

DEFAULT_SECONDS = 1800
_EVIDENCE_BYTES = 12_000
_NAMED_FILES = 10
_AGENTS_DOING = (errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)
_PYTHON_CHECK = Path(__file__).with_name("python_check.py")


class CheckRunner:
    def __init__(
        self,
        check: Check,
        agent: WarmSandbox,
        open_sandbox: OpenSandbox,
        baseline: Baseline,
        artifacts: Artifacts,
        scratch: Path,
    ) -> None:
        self.check = check
        self._agent = agent
        self._open_sandbox = open_sandbox
        self._baseline = baseline
        self._artifacts = artifacts
        self._scratch = scratch
        self._workspace = agent.plan.workspace
        self._hidden = {
            os.path.normpath(path): data.encode() if isinstance(data, str) else data
            for path, data in check.files.items()
        }

    async def run(self) -> r.Verified:
        try:
            await self._agent.stop()
            record, problem = await trio.to_thread.run_sync(self._record)
            if problem:
                return evolve(record, evidence=problem)
            async with self._place() as folder:
                async with self._open_sandbox(folder, tuple(self._hidden)) as sandbox:
                    await sandbox.instance()
                    verdict, exit_code = await self._run_in(sandbox)
                # By now all that the check started has ended too.
                changed = await trio.to_thread.run_sync(self._changed, folder, record)
        except (OarlockError, OSError, RecursionError) as error:
            if isinstance(error, RecursionError) or getattr(error, "errno", 0) in _AGENTS_DOING:
                problem = f"The workspace has something that cannot be read: {one_line(str(error))}"
                return r.Verified(False, well_formed(problem))
            return r.Verified(None, well_formed(f"The check could not run: {error}"))
        evidence = verdict.evidence
        if changed:
            evidence += f"\nThese changed while the check ran, so it is void: {_named(changed)}."
            evidence += " If the check itself makes them, delete them first."
        passed = bool(verdict.passed) and not changed
        evidence = well_formed(evidence.strip())
        return evolve(
            record, verified=passed, evidence=evidence, exit_code=exit_code, changed=changed
        )

    def _record(self) -> tuple[r.Verified, str]:
        """The digests of what is about to be tested, and why it fails untested, if it does."""
        changed = self._baseline.changed()
        outputs = [os.path.normpath(path) for path in self.check.outputs]
        tested = [path for output in outputs for path in self._files_at(output)] or changed
        digests = {path: self._keep(path) for path in tested}
        record = r.Verified(False, "", None, self._checks_digest(), digests)
        if touched := [path for path in changed if self._baseline.is_protected(path)]:
            return record, f"Protected paths were made or changed: {_named(touched)}. Undo that."
        if missing := [path for path in tested if outputs and not digests[path]]:
            return record, f"These outputs are missing: {_named(missing)}."
        return record, ""

    def _files_at(self, output: str) -> list[str]:
        path = f"{self._workspace}/{output}"
        is_folder = os.path.isdir(path) and os.path.realpath(path) == path
        return [f"{output}/{name}" for name in listing(path)] if is_folder else [output]

    def _keep(self, path: str) -> str | None:
        with contextlib.suppress(PermissionError):  # the check cannot read it either
            if status := status_of(self._workspace, path):
                if status.st_size > MAX_FILE_BYTES:
                    return digest_of(self._workspace, path)
                return self._artifacts.put(pieces(f"{self._workspace}/{path}"))
        return None

    def _checks_digest(self) -> str:
        """Of the check's text. With hidden files, of a JSON object that has their digests too."""
        text = self.check.run if isinstance(self.check.run, str) else _source(self.check.run)
        if self._hidden:
            files = {path: hashlib.sha256(data).hexdigest() for path, data in self._hidden.items()}
            text = json.dumps({"check": text, "files": files}, sort_keys=True)
        return self._artifacts.put([well_formed(text).encode()])

    def _changed(self, folder: str, record: r.Verified) -> tuple[str, ...]:
        def is_same(path: str, digest: str | None) -> bool:
            is_covered = any(within(name, path) or within(path, name) for name in self._hidden)
            try:
                places = {self._workspace} if is_covered else {self._workspace, folder}
                return all(digest_of(place, path) == digest for place in places)
            except PermissionError:
                return digest is None

        return tuple(p for p, digest in record.source_digests.items() if not is_same(p, digest))

    @contextlib.asynccontextmanager
    async def _place(self) -> AsyncIterator[str]:
        """Hidden files go into a copy, so that nothing of them can be left behind."""
        if not self._hidden:
            yield self._workspace
            return
        copy = str(self._scratch / os.urandom(6).hex())
        try:
            await trio.to_thread.run_sync(self._stage, copy)
            yield copy
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(remove_tree, copy)

    def _stage(self, copy: str) -> None:
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        own = str(self._scratch).__eq__
        copy_tree(self._workspace, copy, own, trio.from_thread.check_cancelled)
        os.chmod(copy, 0o755)
        with rooted_at(copy) as files:
            for path, data in self._hidden.items():
                _clear_way(copy, path)
                files.write(f"/{path}", data)
                os.chmod(f"{copy}/{path}", 0o755 if data.startswith(b"#!") else 0o644)

    async def _run_in(self, sandbox: WarmSandbox) -> tuple[Verdict, int | None]:
        seconds, run = sandbox.plan.policy.limits.seconds or DEFAULT_SECONDS, self.check.run
        too_slow = f"[Stopped at its time limit of {seconds:g} s.]"
        if isinstance(run, str):
            capture = Capture(_EVIDENCE_BYTES, None, 0, as_screen=True)

            async def on_output(stream: str, data: bytes) -> None:
                capture.add(data)

            argv, stdin = [*sandbox.shell, run], ""
            if isinstance(self.check, PythonCheck):
                argv, stdin = ["python3", "-c", _PYTHON_CHECK.read_text()], run
            with open(syscalls.memfd_create("stdin"), "w+b", buffering=0) as file:
                os.pwrite(file.fileno(), stdin.encode(), 0)
                stdio = Stdio(stdin=file.fileno())
                outcome = await sandbox.execute(argv, on_output, timeout=seconds, stdio=stdio)
            ending = too_slow if outcome.timed_out else f"[Exit code {outcome.exit_code}.]"
            lines = [capture.text().rstrip(), ending, *(f"[Sandbox: {n}]" for n in outcome.notes)]
            passed = outcome.exit_code == 0 and not outcome.timed_out
            return Verdict(passed, "\n".join(lines)), outcome.exit_code
        verdict: Verdict | bool = Verdict(False, too_slow)
        with trio.move_on_after(seconds):
            try:
                verdict = await run(Sandbox(sandbox))
            except Exception as error:
                raise OarlockError(f"the checker raised {one_line(repr(error))}") from error
        if not isinstance(verdict, Verdict | bool):
            raise OarlockError(f"the checker returned {verdict!r:.60}. Return a bool or a Verdict.")
        return Verdict(verdict) if isinstance(verdict, bool) else verdict, None


def _clear_way(folder: str, path: str) -> None:
    """Remove whatever the agent left where `path` and its folders are to be."""
    for name in (parts := path.split("/")):
        folder, parts = f"{folder}/{name}", parts[1:]
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISDIR(os.lstat(folder).st_mode):
                os.unlink(folder)
            elif parts:
                os.chmod(folder, 0o755)
            else:
                remove_tree(folder)


def _source(checker: Callable[..., object]) -> str:
    try:
        return inspect.getsource(checker if inspect.isroutine(checker) else type(checker))
    except (OSError, TypeError):
        return getattr(checker, "__qualname__", type(checker).__qualname__)


def _named(paths: list[str] | tuple[str, ...]) -> str:
    more = len(paths) - _NAMED_FILES
    return ", ".join(paths[:_NAMED_FILES]) + f" and {more} more" * (more > 0)
