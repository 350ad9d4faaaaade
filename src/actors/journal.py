"""The journal actor is the one writer of the journal, for all the sessions of a process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeVar

import trio

from ..base.errors import StoreError
from ..core.records import Entry
from ..store.journal import Journal, StoredSession
from .inbox import Ack, Inbox

T = TypeVar("T")

_CAPACITY = 1024


class _Write(NamedTuple):
    ack: Ack
    rows: Sequence[tuple[str, Entry]] = ()  # each with the id of its session
    session: StoredSession | None = None


class JournalActor:
    """This puts all waiting writes into one transaction, so a thousand sessions cost one flush."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._inbox = Inbox[_Write](_CAPACITY)
        self._connection = trio.CapacityLimiter(1)

    async def append(self, session_id: str, entries: Sequence[Entry]) -> None:
        """Return once the entries are on disk. Raises StoreError."""
        await self._write(_Write(Ack(), rows=[(session_id, entry) for entry in entries]))

    async def save(self, session: StoredSession) -> None:
        """Store a session's own row. Raises ConfigError if its name is taken."""
        if session.name:  # a refusal of its name must not fail the writes of others
            await self.use(lambda journal: journal.save(session))
        else:
            await self._write(_Write(Ack(), session=session))

    async def use(self, work: Callable[[Journal], T]) -> T:
        """Run a short piece of `work` in a thread, while nothing else uses the connection."""
        return await trio.to_thread.run_sync(work, self._journal, limiter=self._connection)

    async def run(self) -> NoReturn:
        while True:
            await self._commit(await self._inbox.receive())

    async def _write(self, write: _Write) -> None:
        await self._inbox.send(write)
        await write.ack.wait()

    async def _commit(self, writes: list[_Write]) -> None:
        def write_all(journal: Journal) -> None:
            with journal.transaction():
                for write in writes:
                    if write.session:
                        journal.save(write.session)
                journal.append([row for write in writes for row in write.rows])

        failure = None
        try:
            await self.use(write_all)
        except Exception as error:
            failure = error
        if failure and len(writes) > 1 and not isinstance(failure, StoreError):
            for write in writes:  # one session's bad record must not fail the others
                await self._commit([write])
            return
        for write in writes:
            write.ack.settle(failure)
