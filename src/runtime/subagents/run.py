"""One cycle of a subagent: its session is opened, given a message, and closed."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ...actors.group import SessionGroup, SubagentRole
from ...base.errors import ConfigError, OarlockError, RefusedError, suggest
from ...config.options import to_keep
from ...core import records as r
from ...core.events import Event
from ...core.signals import Prompt
from ...sandbox.mounts.mapping import WorkspaceMapping
from ...store.journal import Journal, StoredSession
from ...store.offline import OfflineSession
from ..session import Delivery, Session
from ..spec import SessionSpec

if TYPE_CHECKING:
    from ..builder import SessionBuilder

_ROLE = (
    "You are a subagent. Another agent gave you this task, and sees only your final answer, so "
    "make that a complete report. Others may be changing the same files."
)


class SubagentRun:
    def __init__(
        self, wiring: SessionBuilder, parent: SessionGroup, start: r.SubagentStarted
    ) -> None:
        self.start = start
        self.role = SubagentRole(parent, start.name)
        self.scope = trio.CancelScope()
        self._wiring, self._parent = wiring, parent
        self._crew: SessionGroup | None = None
        self._begun = trio.Event()
        self._answers: list[str] = []  # a follow-up has its own

    async def prepare(self, parents: SessionSpec, last: r.SubagentEnded | None) -> None:
        """It has its parent's policy, permission and backend. Raises ConfigError."""
        chosen, options = self.start.options, parents.options
        offered = [tool.name for tool in self._parent.request.tools]
        offered = [name for name in offered if name not in ("agent", "verify_project")]
        for name in set(chosen.get("tools", ())) - set(offered):
            raise ConfigError(f"a subagent cannot have the tool {name!r}; {suggest(name, offered)}")
        options = evolve(
            options,
            model=chosen.get("model", options.model),
            thinking=chosen.get("thinking", options.thinking),
            tools=chosen.get("tools", None if options.tools is None else offered),
            on_ask="wait" if options.on_ask == "wait" else "deny",  # it ends when its parent parks
            verify=None,
            output_schema=None,
            max_seconds=None,
            snapshots=False,  # its parent's cover the whole turn
        )
        endpoint = parents.endpoint
        if chosen.keys() & {"model", "thinking"}:
            endpoint = await self._wiring.endpoint_like(parents, options)
        session = None
        if last:
            find = partial(_session_at, self.start.session, last.tip)
            session = await self._parent.session.journal.use(find)
        self.start = evolve(self.start, session=session or self.start.session)

        workspace, policy = parents.stored.workspace, parents.policy
        kept = to_keep(options, endpoint.reference) | {"parent": parents.stored.id}
        view = parents.view or WorkspaceMapping(workspace, workspace)
        self._recipe = parents._replace(
            options=evolve(options, resume=session),
            endpoint=endpoint,
            policy=evolve(policy, network=evolve(policy.network, publish=())),  # they are taken
            stored=StoredSession.new(None, workspace, kept)._replace(id=self.start.session),
            view=view._replace(folder=chosen.get("folder", "")),
            additions=self._parent.extras.additions,
            role=self.role,
            roles=parents.roles._replace(subagent=f"{_ROLE}\n{parents.roles.subagent}"),
        )

    async def run(self, prompt: Prompt) -> None:
        """Whatever happens, the parent learns of one end."""
        status, text = "cancelled", ""
        try:
            with self.scope:
                await self._work(prompt)
        except Exception as error:
            status, text = "failed", str(error) if isinstance(error, OarlockError) else repr(error)
        self._begun.set()
        self._parent.children.pop(self.start.id, None)
        if self._crew and self._crew.session.endings:
            event, failure = self._crew.session.endings[-1]
            status = event.data["status"]
            status = status if status in ("completed", "cancelled") else "failed"
            text = "\n\n".join(filter(None, [failure.text if failure else "", *self._answers]))
            if failure and failure.kind == "incomplete" and not any(self._answers):
                status = "no_answer"
        tip = self._crew.session.feed.committed if self._crew else 0
        with contextlib.suppress(RefusedError):  # the parent has gone, and recovery will do it
            await self._parent.record(r.SubagentEnded(self.start.id, status, text, tip))

    async def _work(self, prompt: Prompt) -> None:
        supervisor = self._wiring.supervisor
        crew = self._crew = await supervisor.open(partial(self._wiring.assemble, self._recipe))
        try:
            self._parent.children[self.start.id] = crew
            crew.session.feed.taps.append(self._pass_on)
            await crew.prompt(prompt)
        finally:
            await supervisor.close(crew)

    def _pass_on(self, event: Event) -> None:
        self._begun.set()
        if event.kind == "agent_end":
            self._answers.append(event.text.strip())
        if event.kind != "text":  # a run has one final answer
            self._parent.session.feed.publish(evolve(event, agent=self.role.name))

    async def send(self, message: str, follow_up: bool) -> bool:
        """False if it has ended first."""
        await self._begun.wait()
        with contextlib.suppress(RefusedError):
            if self._crew:
                delivery: Delivery = "follow_up" if follow_up else "next"
                return bool(await Session(self._crew).steer(message, delivery=delivery))
        return False


def _session_at(id: str, tip: int, journal: Journal) -> str | None:
    """The child's conversation as this branch knows it. Another branch may have gone on with it."""
    for session in journal.sessions("id = ?", id):
        stored = OfflineSession(journal, session)
        is_beyond = tip and stored.entries and stored.entries[-1].seq != tip
        return stored.fork(tip, None).id if is_beyond else id
    return None
