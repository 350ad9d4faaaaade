"""The journal actor: the process's one writer."""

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


class Append(NamedTuple):
    session: str
    entries: Sequence[Entry]
    receipt: Ack
    new: StoredSession | None = None


class JournalActor:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._inbox = Inbox[Append](_CAPACITY)
        self._connection = trio.CapacityLimiter(1)

    async def append(self, session: str, entries: Sequence[Entry]) -> None:
        """Returns once they are on disk. Raises StoreError."""
        await self._inbox.send(Append(session, entries, receipt := Ack()))
        await receipt.wait()

    async def save(self, session: StoredSession) -> None:
        """Raises ConfigError if its name is taken. With none, it shares the next flush."""
        if session.name:
            return await self.use(lambda journal: journal.save(session))
        await self._inbox.send(Append(session.id, (), receipt := Ack(), session))
        return await receipt.wait()

    async def use(self, work: Callable[[Journal], T]) -> T:
        """Anything but an append: in a thread, and never beside other use of the connection."""
        return await trio.to_thread.run_sync(work, self._journal, limiter=self._connection)

    async def run(self) -> NoReturn:
        while True:
            await self._commit(await self._inbox.receive())

    async def _commit(self, appends: list[Append]) -> None:
        """Every session's records in one transaction, so a thousand cost one flush."""
        rows = [(append.session, entry) for append in appends for entry in append.entries]
        failure = None

        def write(journal: Journal) -> None:
            with journal.transaction():
                for session in filter(None, (append.new for append in appends)):
                    journal.save(session)
                journal.append(rows)

        try:
            await self.use(write)
        except Exception as error:
            if len(appends) > 1 and not isinstance(error, StoreError):
                for append in appends:  # one session's bad record must not fail the others
                    await self._commit([append])
            failure = error
        for append in appends:
            append.receipt.settle(failure)
