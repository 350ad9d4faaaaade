"""A session that outlives the request that opened it, and turns that outlive theirs."""

from __future__ import annotations

from collections.abc import Sequence

import trio

from ..base.errors import OarlockError, RefusedError, ungrouped
from ..config.options import Options
from ..control.lines import CommandReply
from ..core.events import GENERAL, Event
from ..core.messages import Json
from ..core.state import State
from ..runtime.commands import CommandHandler
from ..runtime.runtime import Runtime
from ..runtime.session import Result, Session, live_session_of
from .images import as_files


def seq_of(event: Event) -> int | None:
    """Its place in the session's journal. A subagent's events count in a journal of their own."""
    return event.data.get("seq") if event.agent == GENERAL else None


class BackgroundTurn:
    """A prompt and its follow-ups."""

    def __init__(self, after: int) -> None:
        self.after = after  # the `seq` that its events follow
        self.outcome: Result | OarlockError | None = None
        self.ended = trio.Event()

    async def result(self) -> Result:
        await self.ended.wait()
        if not isinstance(self.outcome, Result):
            raise self.outcome or RefusedError("the session was closed. Resume it to go on.")
        return self.outcome


class ManagedSession:
    def __init__(self, session: Session, nursery: trio.Nursery) -> None:
        self.session = session
        self.live = live_session_of(session)
        self.closing = trio.Event()
        self.closed = trio.Event()
        self._nursery = nursery
        self._starting = trio.Lock()

    @classmethod
    async def open(
        cls, runtime: Runtime, nursery: trio.Nursery, options: Options
    ) -> ManagedSession:
        """It lasts until `close`, or as long as `nursery`."""

        async def keep(task_status: trio.TaskStatus[ManagedSession]) -> None:
            hosted = None
            try:
                async with runtime.open_session(options) as session:
                    task_status.started(hosted := cls(session, nursery))
                    await hosted.closing.wait()
            finally:
                if hosted:
                    hosted.closed.set()

        opened: ManagedSession = await nursery.start(keep)
        return opened

    @property
    def state(self) -> State:
        return self.live.view.state

    @property
    def seq(self) -> int:
        return self.live.view.seq

    @property
    def is_open(self) -> bool:
        """A session that has crashed is not."""
        return not (self.closing.is_set() or self.live.group.is_closed)

    @property
    def is_at_rest(self) -> bool:
        """Nothing will happen until someone says so."""
        doing = {live.view.state.activity for live in self.live.with_subagents()}
        return doing <= {"idle", "waiting", "paused", "subagents"} and not self._starting.locked()

    async def close(self) -> None:
        self.closing.set()
        await self.closed.wait()

    async def handle(self, command: str, fields: Json) -> CommandReply:
        """A command of the control protocol."""
        addressed = fields | {"command": command, "session": self.session.id}
        return await CommandHandler.of(self.session).handle(addressed)

    async def start(self, text: str | None, images: Sequence[str] = ()) -> BackgroundTurn:
        """Returns once the prompt is on disk. `images` are in base64. Raises RefusedError."""
        async with self._starting:
            if self.state.in_turn:
                raise RefusedError("a turn is already running. Steer it, or wait for it to end.")
            turn = BackgroundTurn(self.seq)
            with as_files(images) as paths, ungrouped():
                async with trio.open_nursery() as race:
                    race.start_soon(self._see_begin, turn, race.cancel_scope)
                    self._nursery.start_soon(self._run, turn, text, paths)
                    await turn.ended.wait()
                    race.cancel_scope.cancel()
                if isinstance(turn.outcome, OarlockError):
                    raise turn.outcome
            return turn

    async def _see_begin(self, turn: BackgroundTurn, race: trio.CancelScope) -> None:
        async for event in self.session.events(after=turn.after):
            if event.kind == "agent_start" and event.agent == GENERAL:
                race.cancel()

    async def _run(self, turn: BackgroundTurn, text: str | None, paths: Sequence[str]) -> None:
        try:
            turn.outcome = await self.session.prompt(text, images=paths)
        except OarlockError as error:
            turn.outcome = error
        finally:
            turn.ended.set()
