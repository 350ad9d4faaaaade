"""The batch's workers: keeping them running, and sharing the tasks out among them."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import trio

from ...base.errors import OarlockError
from ..transport.job import WorkerConfig
from ..transport.remote_files import FileServer
from ..transport.rpc import ConnectionLostError, RpcChannel
from .engines import Engine

# A session holds a sandbox and a connection, and a command some pipes more. Measured: 4 and 8.
_DESCRIPTORS_A_RUN, _DESCRIPTORS_A_COMMAND, _SPARE_DESCRIPTORS = 6, 10, 48
_MAX_FALSE_STARTS = 3


def descriptors_for(runs: int, commands: int) -> int:
    running = min(runs, commands) * _DESCRIPTORS_A_COMMAND
    return _SPARE_DESCRIPTORS + runs * _DESCRIPTORS_A_RUN + running


def share(total: int, parts: int, number: int) -> int:
    return (total + number) // parts


class WorkerSlot:
    def __init__(self, link: RpcChannel, room: int) -> None:
        self.link = link
        self.room = room  # for more tasks


class WorkerPool:
    def __init__(
        self,
        engine: Engine,
        out: Path,
        notify: Callable[[str], None],
        on_events: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self.seats: list[WorkerSlot] = []
        self.notify, self.on_events = notify, on_events
        self._engine, self._out = engine, out
        self._waiting = trio.lowlevel.ParkingLot()
        self._wants_events = False
        self._alive = 0

    async def run(self, terms: WorkerConfig, jobs: int) -> None:
        """Until cancelled. Raises OarlockError if no worker can start."""
        size = self._alive = min(self._engine.cores, jobs, terms.commands)
        async with trio.open_nursery() as nursery:
            for number in range(size):
                own = terms._replace(commands=share(terms.commands, size, number))
                nursery.start_soon(self._keep_one, own, share(jobs, size, number))

    @contextlib.asynccontextmanager
    async def place(self) -> AsyncIterator[RpcChannel]:
        """Room for one task, on the worker that has the most."""
        while not (seat := max(self.seats, key=lambda s: s.room, default=None)) or not seat.room:
            await self._waiting.park()
        seat.room -= 1
        try:
            yield seat.link
        finally:
            seat.room += 1
            self._waiting.unpark()

    def want_events(self) -> None:
        self._wants_events = True
        for seat in self.seats:
            seat.link.tell("send_events")

    async def _keep_one(self, terms: WorkerConfig, room: int) -> None:
        false_starts = 0
        while True:
            failure = await self._serve(terms, room)
            false_starts = false_starts + 1 if failure else 0
            if not failure:
                self.notify("A worker was lost. Its tasks start again.")
            elif false_starts == _MAX_FALSE_STARTS or not isinstance(failure, ConnectionLostError):
                break
        cause = "it ended at once. Install Oarlock where it runs." * isinstance(
            failure, ConnectionLostError
        )
        failure.args = (f"a worker cannot start: {cause or failure}",)
        self._alive -= 1
        if not self._alive:
            raise failure
        self.notify(str(failure))

    async def _serve(self, terms: WorkerConfig, room: int) -> OarlockError | None:
        """One worker's life. Gives the reason if it never became ready."""
        failure: OarlockError | None = ConnectionLostError()

        async def seat_it() -> None:
            nonlocal failure
            try:
                descriptors = await link.call("begin", terms)
            except OarlockError as error:
                failure = error
                nursery.cancel_scope.cancel()
                return
            failure, seat = None, WorkerSlot(link, self._fitted(room, terms.commands, descriptors))
            if self._wants_events:
                link.tell("send_events")
            self.seats.append(seat)
            self._waiting.unpark_all()

        async with self._engine.open_worker() as stream, trio.open_nursery() as nursery:
            link = RpcChannel(stream)
            nursery.start_soon(seat_it)
            with contextlib.closing(_Callee(self, self._out, link)) as callee:
                await link.serve(callee, nursery)
            self.seats = [seat for seat in self.seats if seat.link is not link]
            nursery.cancel_scope.cancel()
        return failure

    def _fitted(self, room: int, commands: int, descriptors: int) -> int:
        fits = next(
            (n for n in range(room, 1, -1) if descriptors_for(n, commands) <= descriptors), 1
        )
        if fits < room:
            self.notify(
                f"A worker may open only {descriptors} descriptors, so -j is lowered to {fits} "
                "for it. Raise the hard limit: `ulimit -Hn`."
            )
        return fits


class _Callee(FileServer):
    def __init__(self, pool: WorkerPool, out: Path, link: RpcChannel) -> None:
        super().__init__(out)
        self._pool, self._link = pool, link

    async def notice(self, text: str) -> None:
        self._pool.notify(text)

    async def events(self, lines: bytes) -> None:
        await self._pool.on_events(lines)

    async def hold(self, provider: str, seconds: float) -> None:
        for seat in self._pool.seats:
            if seat.link is not self._link:
                seat.link.tell("hold", provider, seconds)
