"""One session's actors together, and the only way in from outside."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import trio
from attrs import define, evolve

from ..base.errors import RefusedError, ungrouped
from ..core import records as r
from ..core import signals as s
from ..core.messages import Json
from ..core.model import Request
from ..extensions.discovery import DiscoveredPlugins
from ..store.journal import StoredSession
from ..tools.tool import ToolContext
from .approvals import ApprovalsActor, UserDecision
from .inbox import Ack
from .messages import Envelope, deliver
from .model import ModelActor
from .session import SessionActor, TurnResult, Workers
from .steering import SteeringActor
from .tools import ToolsActor

_WIND_DOWN_SECONDS = 8  # a command gets 3 to end by itself, and 2 more to die


class PluginCommands(Protocol):
    """The session's skills, extensions and MCP servers. Its methods raise RefusedError."""

    @property
    def additions(self) -> DiscoveredPlugins:
        """As they are now, which a reload may have changed."""

    def expanded(self, text: str) -> str:
        """A user's message, with the skill that it calls."""

    async def obey(self, command: str, fields: Json, is_busy: bool) -> Json: ...


@define
class SubagentRole:
    """What makes a session a subagent."""

    parent: SessionGroup
    name: str


class SessionGroup:
    def __init__(
        self,
        stored: StoredSession,
        setting: r.TurnStarted,
        session: SessionActor,
        model: ModelActor,
        tools: ToolsActor,
        approvals: ApprovalsActor,
        steering: SteeringActor,
        context: ToolContext,
        extras: PluginCommands,
        role: SubagentRole | None,
    ) -> None:
        self.stored = stored
        self.setting = setting
        self.session = session
        self.context = context
        self.extras = extras
        self.role = role
        self.purse = model.purse
        self.children: dict[str, SessionGroup] = {}  # those that are working, by id
        self._model, self._tools = model, tools
        self._approvals, self._steering = approvals, steering
        self._callers: set[trio.CancelScope] = set()
        self._scope = trio.CancelScope()
        self._gone = ""

    @property
    def request(self) -> Request:
        return self._model.request

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Runs until `close`. A crash ends this session and nothing else."""
        workers = Workers(
            self._model.inbox.post, self._approvals.inbox.post, self._tools.inbox.post
        )
        running = False
        try:
            with self._scope, ungrouped():
                async with trio.open_nursery() as nursery:
                    await nursery.start(self.session.run, workers)
                    for actor in (self._model, self._tools, self._approvals, self._steering):
                        nursery.start_soon(actor.run)
                    task_status.started()
                    running = True
        except Exception as error:
            if not running:
                raise
            self.session.abandon(error)
            self._gone = f"the session has failed: {self.session.feed.unrecorded[0].text}"
        finally:
            self._gone = self._gone or "the session is closed. Resume it to go on."
            self.session.feed.close()
            for caller in self._callers:
                caller.cancel()

    async def close(self) -> None:
        with trio.move_on_after(_WIND_DOWN_SECONDS, shield=True):
            await self.cancel()
        self._scope.cancel()

    async def command(self, command: s.Command) -> None:
        """Returns once it is committed. Raises RefusedError."""
        receipt = Ack()
        if isinstance(command, s.Prompt | r.SteerQueued) and command.text:
            command = evolve(command, text=self.extras.expanded(command.text))
        with self._while_alive():
            if isinstance(command, r.Answered):
                await self._approvals.inbox.command(UserDecision(command, receipt))
            else:
                await self._steering.inbox.command(Envelope(command, receipt))
            await receipt.wait()

    async def record(self, news: s.SubagentUpdate) -> None:
        """Returns once it is committed. Raises RefusedError."""
        with self._while_alive():
            await deliver(self.session.inbox, news)

    def asker(self, request: str | None) -> SessionGroup:
        """The one, of this session and its subagents, whose request that is."""
        asking = {
            q.id: c for c in (self, *self.children.values()) if (q := c.session.state.question)
        }
        if request is None and len(asking) > 1:
            raise RefusedError(f"several requests are waiting. Give an id: {', '.join(asking)}.")
        return asking.get(request or next(iter(asking), ""), self)

    async def prompt(self, prompt: s.Prompt) -> TurnResult:
        """Run a turn and its follow-ups. If the caller is cancelled, so is the turn."""
        endings = self.session.endings
        number = len(endings)
        await trio.lowlevel.checkpoint()
        try:
            with trio.CancelScope(shield=True):  # so that we know whether there is a turn
                await self.command(prompt)
                number = len(endings) - (not self.session.state.in_turn)
            await self.until(lambda: len(endings) > number)
        except trio.Cancelled:
            with trio.move_on_after(_WIND_DOWN_SECONDS, shield=True):
                await self.cancel()
            raise
        except RefusedError:
            if not self._gone or len(endings) <= number:
                raise
        return endings[number]

    async def cancel(self) -> None:
        """Returns once the turn, if there is one, has ended."""
        number = len(self.session.endings)
        receipt = self._steering.cancel()
        self._approvals.hooking.cancel()
        with suppress(RefusedError):
            with self._while_alive():
                await receipt.wait()  # or the flag could outlast us, and hit the next turn
            await self.until(
                lambda: len(self.session.endings) > number or not self.session.state.in_turn
            )

    async def rename(self, name: str) -> None:
        stored = self.stored._replace(name=name)
        await self.session.journal.use(lambda journal: journal.save(stored))
        self.stored = stored

    async def ask_host(self, host: str) -> bool | None:
        """A person's answer, or None if the command ended before there was one."""
        id, answers = os.urandom(6).hex(), self.session.answers
        with suppress(RefusedError):
            await self.command(s.AskHost(id, host))
            await self.until(lambda: id in answers)
            return answers[id].approved if answers[id].by == "user" else None
        return None

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a commit that makes `condition` true. Raises RefusedError if none can come."""
        with self._while_alive():
            while not condition():
                await self.session.changed.wait()

    @contextmanager
    def _while_alive(self) -> Iterator[None]:
        if self._gone:
            raise RefusedError(self._gone)
        with trio.CancelScope() as scope:
            self._callers.add(scope)
            try:
                yield
            finally:
                self._callers.discard(scope)
        if scope.cancelled_caught:
            raise RefusedError(self._gone)
