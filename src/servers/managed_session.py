"""A managed session outlives the request that opened it, and its turns outlive theirs."""

from __future__ import annotations

from collections.abc import Sequence

import trio

from ..base.errors import OarlockError, RefusedError, ungrouped
from ..config.options import Options
from ..control.lines import CommandReply
from ..core.events import GENERAL
from ..core.messages import Json
from ..core.state import State
from ..runtime.commands import CommandHandler
from ..runtime.runtime import Runtime
from ..runtime.session import Result, Session, live_session_of
from .images import as_files

# In these states, nothing happens until someone sends a command.
_RESTING = {"idle", "waiting", "paused", "subagents"}


class BackgroundTurn:
    """This is a prompt with its follow-ups, which goes on whether or not anyone waits for it."""

    def __init__(self, after: int) -> None:
        self.after = after  # the `seq` that its events follow
        self.outcome: Result | OarlockError | None = None
        self.ended = trio.Event()

    async def result(self) -> Result:
        await self.ended.wait()
        if self.outcome is None:
            raise RefusedError("the session was closed. Resume it to go on.")
        if isinstance(self.outcome, OarlockError):
            raise self.outcome
        return self.outcome


class ManagedSession:
    """This keeps a session open in a task of its own, for a server to use between requests."""

    def __init__(self, session: Session, nursery: trio.Nursery) -> None:
        self.session = session
        self.live = live_session_of(session)
        self._nursery = nursery
        self._should_close = trio.Event()
        self._has_closed = trio.Event()
        self._starting_turn = trio.Lock()

    @classmethod
    async def open(
        cls, runtime: Runtime, nursery: trio.Nursery, options: Options
    ) -> ManagedSession:
        """Open a session that lasts until `close`, or as long as `nursery`."""

        async def hold_open(task_status: trio.TaskStatus[ManagedSession]) -> None:
            managed = None
            try:
                async with runtime.open_session(options) as session:
                    managed = cls(session, nursery)
                    task_status.started(managed)
                    await managed._should_close.wait()
            finally:
                if managed:
                    managed._has_closed.set()

        opened: ManagedSession = await nursery.start(hold_open)
        return opened

    @property
    def state(self) -> State:
        return self.live.view.state

    @property
    def is_open(self) -> bool:
        """Say whether it takes commands. One that has crashed or is closing does not."""
        return not (self._should_close.is_set() or self.live.group.is_closed)

    @property
    def is_at_rest(self) -> bool:
        if self._starting_turn.locked():
            return False
        return all(live.view.state.activity in _RESTING for live in self.live.with_subagents())

    def begin_closing(self) -> None:
        self._should_close.set()

    async def close(self) -> None:
        self.begin_closing()
        await self._has_closed.wait()

    async def handle(self, command: str, fields: Json) -> CommandReply:
        """Carry out a command of the control protocol."""
        message = fields | {"command": command, "session": self.session.id}
        return await CommandHandler.of(self.session).handle(message)

    async def start_turn(self, text: str | None, images: Sequence[str] = ()) -> BackgroundTurn:
        """Return once the prompt is on disk. `images` are in base64. Raises RefusedError."""
        async with self._starting_turn:
            if self.state.in_turn:
                raise RefusedError("a turn is already running. Steer it, or wait for it to end.")
            turn = BackgroundTurn(self.live.view.seq)
            with as_files(images) as paths, ungrouped():
                # Wait until the turn has begun, or has ended without beginning.
                async with trio.open_nursery() as race:
                    race.start_soon(self._cancel_when_begun, turn, race.cancel_scope)
                    self._nursery.start_soon(self._run_turn, turn, text, paths)
                    await turn.ended.wait()
                    race.cancel_scope.cancel()
                if isinstance(turn.outcome, OarlockError):
                    raise turn.outcome
            return turn

    async def _cancel_when_begun(self, turn: BackgroundTurn, scope: trio.CancelScope) -> None:
        async for event in self.session.events(after=turn.after):
            if event.kind == "agent_start" and event.agent == GENERAL:
                scope.cancel()

    async def _run_turn(self, turn: BackgroundTurn, text: str | None, paths: Sequence[str]) -> None:
        try:
            turn.outcome = await self.session.prompt(text, images=paths)
        except OarlockError as error:
            turn.outcome = error
        finally:
            turn.ended.set()
