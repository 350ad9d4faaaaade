"""Holding one session at a time: opening or attaching, hearing its events, and letting go."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from attrs import evolve

from ...base.errors import OarlockError, RefusedError
from ...base.folders import Folders
from ...config.options import Options, resumed, without_model
from ...control.lookup import Located
from ...core.events import Event
from ...core.messages import Json
from ...store.offline import OfflineSession, reading
from ..render.blocks import NoteBlock
from ..render.transcript import TranscriptView
from .connections import Host, LocalConnection, RemoteConnection, SessionConnection, in_background
from .status import Status


class SessionController:
    def __init__(self, host: Host, options: Options, heard: Callable[[Event | None], None]) -> None:
        """`heard` is called after each event, and with None after any other change."""
        self.options = options  # what the next turn runs with
        self.facts: Json = {}  # as `ps` has them
        self.journal = Folders.find().state
        self.transcript, self.status = TranscriptView(), Status()
        self.doing = ""  # what the UI itself is waiting for
        self._host, self._heard = host, heard
        self._link: SessionConnection | None = None
        self._watched: SessionConnection | None = None
        self._opened = self._first = options
        self._order = asyncio.Lock()
        self._turn_began, self._silent = asyncio.Event(), asyncio.Event()
        self._mourning: asyncio.Future[None] | None = None
        self._has_run_commands = False

    @property
    def id(self) -> str:
        return str(self.facts.get("id", ""))

    @property
    def workspace(self) -> str:
        return str(self.facts.get("workspace") or self.options.workspace or "")

    @property
    def is_attached(self) -> bool:
        return isinstance(self._link, RemoteConnection)

    async def stored(self) -> OfflineSession:
        """For reading what is in it. Its journal is closed."""

        def read() -> OfflineSession:
            with reading(self.journal, self.id) as stored:
                return stored

        return await in_background(read)

    async def open(self, options: Options) -> None:
        """A new or a stored session. If it cannot start, the present one stays."""
        async with self._order, self.busy("starting"):
            link = await self._host.open(options)
            await self.close()
            self.journal = Folders.find().state
            await self._adopt(link, options, anew=True)

    async def attach(self, place: Located) -> None:
        assert place.live is not None
        if place.live["state"] == "batch":
            raise RefusedError("that is a whole batch. Give one task's id, from `oarlock ps`.")
        if place.live["state"] == "preparing":
            raise RefusedError("the task has not begun. Try again in a moment.")
        async with self._order:
            await self.close()
            self.facts, self.journal, self._link = place.live, place.state, RemoteConnection(place)
            self._opened = self.options
            await self._replay()
            self.transcript.may_miss_start = place.live["state"] == "model"
            await self._watch(self._link)

    async def close(self) -> None:
        """Cancels a turn of our own, and leaves another process's running."""
        link, self._link = self._link, None
        if link:
            await link.close()
            if isinstance(link, LocalConnection) and link is self._watched:
                await self._silent.wait()
            self._watched = None

    @asynccontextmanager
    async def at_rest(self, replay: bool = False) -> AsyncIterator[None]:
        """Close the session for what needs it stored, and open it again."""
        async with self._order:
            self.require_own_and_idle()
            await self.close()
            try:
                yield
            finally:
                await self._reopen(replay)

    def require_own_and_idle(self) -> None:
        self.require_own()
        self.require_idle()

    def require_own(self) -> None:
        if self.is_attached:
            pid = self.facts["pid"]
            raise RefusedError(f"only the session's own process, {pid}, can do that. Try /fork.")
        if self.journal != Folders.find().state:
            raise RefusedError(
                "this was a task of a batch, and it has ended. Start anew with /new."
            )

    def require_idle(self) -> None:
        if self.status.is_running and not self.is_attached:
            raise RefusedError("a turn is running. Interrupt it first, or wait for its end.")

    async def apply_options(self) -> None:
        """Now, unless a turn is running. In any case they hold from the next prompt."""
        async with self._order:
            if not self.status.is_running:
                await self._ready()

    async def _ready(self) -> LocalConnection:
        self.require_own()
        if not self._link or self.options != self._opened:
            await self.close()
            try:
                await self._reopen()
            except OarlockError:
                if self.options != self._opened:
                    self.options = self._opened
                    await self._reopen()
                raise
        assert isinstance(self._link, LocalConnection)
        return self._link

    async def _reopen(self, replay: bool = False) -> None:
        if self._has_run_commands:
            self.transcript.add(
                NoteBlock("The sandbox restarts: /tmp and background jobs are gone.")
            )
        self._has_run_commands = False
        # A session that has had no turn was dropped when it closed.
        resume = self.id if self.status.seq else None
        options = evolve(self.options, resume=resume, name=self.facts.get("name"))
        async with self.busy("starting"):
            await self._adopt(await self._host.open(options), options, replay)

    async def _adopt(self, link: LocalConnection, options: Options, anew: bool) -> None:
        self._link = link
        (self.facts,) = (await link.send("ps"))["sessions"]
        kept = (await self.stored()).session.settings
        settled = resumed(evolve(options, model=None), kept, lambda model: True)
        self.options = evolve(settled, workspace=self.workspace, name=None, resume=None)
        self._opened = self.options
        if anew:
            await self._replay()
        await self._watch(link)

    async def _replay(self) -> None:
        stored = await self.stored()
        events = await in_background(stored.events)
        self.status = Status()
        self.transcript.begin_session(self.facts, bool(stored.entries))
        for event in events:
            self._take(event)
        self.status.seq = stored.entries[-1].seq if stored.entries else 0
        self._has_run_commands = False

    async def _watch(self, link: SessionConnection) -> None:
        self._silent = silent = asyncio.Event()
        self._watched = link

        def hear(event: Event | None) -> None:
            if event is None:
                silent.set()
                if link is self._link:  # we did not leave it
                    self._mourning = asyncio.ensure_future(self._mourn(link))
            elif link is self._watched:
                self._take(event)
                self._heard(event)

        await link.watch(self.status.seq, hear)
        self._heard(None)

    def _take(self, event: Event) -> None:
        agent = "" if event.agent in ("general", self.facts.get("task")) else event.agent
        self.status.hear(event, agent)
        self.transcript.hear(event, agent)
        self._has_run_commands |= event.tool == "execute"
        if event.kind == "agent_start":
            self._turn_began.set()

    async def _mourn(self, link: SessionConnection) -> None:
        """Show what the journal has of the end. A prompt then opens the session here."""
        async with self._order:
            if link is not self._link:
                return
            was_attached = self.is_attached
            await self.close()
            with suppress(OarlockError):
                stored = await self.stored()
                for event in stored.events():
                    if event.data["seq"] > self.status.seq:
                        self._take(event)
                if was_attached:
                    self._inherit(stored.session.settings)
            how = " in mid-turn" * self.status.is_running
            self.status.is_running = False
            self.transcript.settle()
            whose = (
                "The session's process has let go of it" if was_attached else "The session ended"
            )
            go_on = " A prompt goes on with it here." * (self.journal == Folders.find().state)
            self.transcript.add(NoteBlock(f"{whose}{how}.{go_on}"))
            self._heard(None)

    def _inherit(self, kept: Json) -> None:
        """Its model and policy. Its permission only if that is stricter than ours."""
        permission = "read-only" if kept.get("permission") == "read-only" else "ask"
        options = evolve(self._first, workspace=self.workspace, permission=permission, name=None)
        options = without_model(options)
        self.options = self._opened = resumed(options, kept, lambda model: True)

    @asynccontextmanager
    async def busy(self, doing: str) -> AsyncIterator[None]:
        self.doing = doing
        self._heard(None)
        try:
            yield
        finally:
            self.doing = ""
            self._heard(None)
