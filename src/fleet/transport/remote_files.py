"""Files between a batch and a worker that shares no disk with it."""

from __future__ import annotations

import contextlib
import os
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, closing
from functools import partial
from pathlib import Path

import trio

from ...base.folders import Folders, private_folder
from ...core import records as r
from ...store.journal import Journal, StoredSession
from ...workspace.fs import remove_tree
from ..directory_cache import DirectoryCache
from ..output.results import writing
from ..worker.attempt import TASK_FILES
from .job import STATE, Job, TaskSource
from .rpc import RpcChannel

_PIECE = 4 << 20


class RemoteFiles:
    """The worker's side. It has a batch folder of its own, in its machine's cache."""

    def __init__(self, link: RpcChannel) -> None:
        usual = Folders.find()
        parent = private_folder(usual.cache / "workers").resolve()
        for folder in parent.iterdir():  # of workers that were killed
            if not Path("/proc", folder.name.partition("-")[0]).exists():
                remove_tree(folder)
        self.out = Path(tempfile.mkdtemp(dir=parent, prefix=f"{os.getpid()}-"))
        self.folders = usual._replace(state=self.out / STATE)
        self._link = link
        self._sources = DirectoryCache[TaskSource](self.out / STATE / "sources")

    def remove(self) -> None:
        remove_tree(self.out)

    def fetch(self, source: TaskSource) -> AbstractAsyncContextManager[TaskSource]:
        return self._sources.borrow(source, partial(self._fetch, source))

    async def _fetch(self, source: TaskSource, folder: Path) -> TaskSource:
        with tempfile.TemporaryFile(dir=self.out) as packed:
            number = await self._link.call("pack", source.folder)
            while piece := await self._link.call("piece", number):
                packed.write(piece)
            packed.seek(0)
            with tarfile.open(fileobj=packed) as archive:
                archive.extraction_filter = _as_ours
                await trio.to_thread.run_sync(archive.extractall, folder)
        return source._replace(folder=str(folder))

    async def send_home(self, job: Job, entries: Sequence[r.Entry]) -> None:
        state, stored = self.folders.state, job.spec.stored
        logs = state / "logs" / stored.id
        paths = [self.out / job.id / name for name in TASK_FILES] + list(logs.glob("*"))
        paths += [state / "artifacts" / digest for digest in _artifacts(entries)]
        for path in filter(Path.is_file, paths):
            name = str(path.relative_to(self.out))
            with path.open("rb") as file:
                number = await self._link.call("create", name)
                while piece := file.read(_PIECE):
                    await self._link.call("write", number, piece)
                await self._link.call("keep", number, name)
        await self._link.call("record", stored, entries)
        remove_tree(self.out / job.id)
        remove_tree(logs)


def _as_ours(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """The batch made the archive, and a venv's links do lead out of it."""
    member.uid, member.gid, member.uname, member.gname = os.geteuid(), os.getegid(), "", ""
    return member


def _artifacts(entries: Sequence[r.Entry]) -> set[str]:
    digests: set[str | None] = set()
    for entry in entries:
        match entry.record:
            case r.Verified(checks_digest=check, source_digests=sources):
                digests |= {check, *sources.values()}
            case r.CallEnded(result):
                digests |= {image.digest for image in result.images}
    return set(filter(None, digests))


class FileServer:
    """The batch's side, for one worker. Its public methods are what that calls."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._scratch = out / STATE / "scratch"
        self._open: dict[int, tempfile._TemporaryFileWrapper[bytes]] = {}

    def close(self) -> None:
        for file in self._open.values():
            file.close()

    async def create(self, name: str) -> int:
        with writing(self._out / name):
            file = tempfile.NamedTemporaryFile(dir=private_folder(self._scratch))  # noqa: SIM115
        self._open[file.fileno()] = file
        return file.fileno()

    async def pack(self, folder: str) -> int:
        file = self._open[number := await self.create(folder)]
        with writing(self._scratch), tarfile.open(fileobj=file, mode="w") as archive:
            await trio.to_thread.run_sync(archive.add, folder, ".")
        file.seek(0)
        return number

    async def piece(self, number: int) -> bytes:
        if not (piece := self._open[number].read(_PIECE)):
            self._open.pop(number).close()
        return piece

    async def write(self, number: int, piece: bytes) -> None:
        with writing(self._out):
            self._open[number].write(piece)

    async def keep(self, number: int, name: str) -> None:
        """A file appears whole or not at all."""
        path = self._out / name
        with writing(path), self._open.pop(number) as file:
            file.flush()
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
            os.link(file.name, path)

    async def record(self, stored: StoredSession, entries: Sequence[r.Entry]) -> None:
        def write() -> None:
            with closing(Journal(self._out / STATE)) as journal, journal.transaction():
                journal.save(stored)
                journal.append([(stored.id, entry) for entry in entries])

        await trio.to_thread.run_sync(write)
