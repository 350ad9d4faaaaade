"""A server's sessions: opened when they are prompted, and closed when nothing happens in them."""

from __future__ import annotations

from contextlib import closing

import trio

from ...base.errors import OarlockError
from ...base.folders import Folders
from ...config.options import Options
from ...core.events import Event
from ...core.messages import Json
from ...runtime.runtime import Runtime
from ...store.journal import Journal, StoredSession
from ...store.offline import OfflineSession
from ..managed_session import ManagedSession
from .limits import ServerLimits, permission_of


class NotFoundError(OarlockError):
    kind = "not_found"


class FullError(OarlockError):
    kind = "full"


class SessionPool:
    def __init__(
        self,
        terms: ServerLimits,
        runtime: Runtime,
        nursery: trio.Nursery,
        most: int,
        idle_seconds: float,
    ) -> None:
        self._terms = terms
        self._runtime = runtime
        self._nursery = nursery
        self._most = most
        self._idle_seconds = idle_seconds
        self._hosted: dict[str, ManagedSession] = {}
        self._opening = trio.Lock()

    def live(self, id: str) -> ManagedSession | None:
        return hosted if (hosted := self._hosted.get(id)) and hosted.is_open else None

    async def create(
        self, workspace: str | None = None, permission: str | None = None, name: str | None = None
    ) -> ManagedSession:
        async with self._opening:
            return await self._open(self._terms.for_new(workspace, permission, name))

    async def resume(self, id: str) -> ManagedSession:
        if hosted := self.live(id):
            return hosted
        async with self._opening:
            if hosted := self.live(id):
                return hosted
            await self.close(id)
            return await self._open(self._terms.for_stored(await self.find(id)))

    async def close(self, id: str) -> None:
        if hosted := self._hosted.get(id):
            await hosted.close()

    async def close_all(self) -> None:
        for hosted in self._hosted.values():
            hosted.closing.set()
        for id in list(self._hosted):
            await self.close(id)

    async def find(self, id: str) -> StoredSession:
        """Raises NotFoundError, also for a session that is none of this server's business."""
        if not (found := await self._stored("id = ?", id)):
            raise NotFoundError(f"this server has no session {id!r}. See GET /sessions.")
        return found[0]

    async def listing(self) -> list[Json]:
        return [self.describe(stored) for stored in await self._stored("1")]

    def describe(self, stored: StoredSession) -> Json:
        if hosted := self.live(stored.id):
            return hosted.live.describe()
        known = {"id": stored.id, "name": stored.name, "workspace": stored.workspace}
        return known | {"permission": permission_of(stored), "state": "closed"}

    async def history(self, id: str) -> list[Event]:
        def read(stored: StoredSession) -> list[Event]:
            with closing(Journal(Folders.find().state)) as journal:
                return OfflineSession(journal, stored).events()

        return await trio.to_thread.run_sync(read, await self.find(id))

    async def _stored(self, where: str, *values: str) -> list[StoredSession]:
        def read() -> list[StoredSession]:
            with closing(Journal(Folders.find().state)) as journal:
                return journal.sessions(where, *values)

        return list(filter(self._terms.covers, await trio.to_thread.run_sync(read)))

    async def _open(self, options: Options) -> ManagedSession:
        if sum(hosted.is_open for hosted in self._hosted.values()) >= self._most:
            raise FullError(
                f"the limit of open sessions, {self._most}, is reached. "
                "Close one, or raise --max-sessions."
            )
        hosted = await ManagedSession.open(self._runtime, self._nursery, options)
        try:
            self._terms.confirm(hosted)
        except OarlockError:
            await hosted.close()
            raise
        self._hosted[hosted.session.id] = hosted
        self._nursery.start_soon(self._tend, hosted)
        return hosted

    async def _tend(self, hosted: ManagedSession) -> None:
        events = hosted.session.events()
        while True:
            with trio.move_on_after(self._idle_seconds) as silence:
                if not await anext(events, None):
                    break
            if silence.cancelled_caught and hosted.is_at_rest:
                break
        await hosted.close()
        if self._hosted.get(hosted.session.id) is hosted:
            del self._hosted[hosted.session.id]
