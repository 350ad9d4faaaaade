"""From options to a session's actors: the one place where the parts meet."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from ..actors.deadline import CommandSlots, TurnDeadline
from ..actors.event_bus import EventBus
from ..actors.group import SessionGroup
from ..actors.journal import JournalActor
from ..actors.supervisor import Supervisor
from ..base.errors import ConfigError, StoreError
from ..base.folders import Folders, private_folder
from ..config.models.endpoints import with_other_id
from ..config.options import Options, to_keep
from ..config.roles import load_roles
from ..config.settings import load_settings
from ..core import records as r
from ..core.model import Endpoint
from ..extensions.discovery import discover_plugins
from ..providers.rate_limit import RateLimiters
from ..providers.registry import open_model
from ..sandbox.backends.registry import Backend
from ..sandbox.mounts.mapping import WorkspaceMapping
from ..sandbox.mounts.mount import Mount
from ..sandbox.policy.definition import Policy
from ..sandbox.warm import WarmSandbox, open_warm, real_workspace
from ..store import locks
from ..store.artifacts import Artifacts
from ..store.journal import Journal, StoredSession
from ..tools.builtin.subagent import agent
from ..tools.capture import Logs
from .assembly import Parts, crew_for
from .embedded import EmbeddedModel
from .plugins import Extras, open_extras
from .prompt import system_prompt
from .spec import (
    Notify,
    SessionSpec,
    backend_for,
    endpoint_for,
    policy_for,
    require_price,
    taken_over,
    with_absolute_policy,
)

_COPYS_LOGS = "/logs"  # their own path may lie within the original that a copy stands in for


class SessionBuilder:
    """What the sessions of one runtime share."""

    def __init__(
        self,
        nursery: trio.Nursery,
        supervisor: Supervisor,
        folders: Folders,
        journal: JournalActor,
        notify: Notify,
        slots: trio.Semaphore | None = None,
    ) -> None:
        self.nursery = nursery
        self.supervisor = supervisor
        self.pacers = RateLimiters()
        self.folders = folders
        self.journal = journal
        self._notify = notify
        self._slots = slots
        self.artifacts = Artifacts(folders.state)
        self._embedded = EmbeddedModel(nursery, folders.cache, notify)

    @contextlib.asynccontextmanager
    async def assemble(self, wish: Options | SessionSpec) -> AsyncIterator[SessionGroup]:
        """If something is wrong with `wish`, nothing is stored."""
        recipe = wish if isinstance(wish, SessionSpec) else await self._resolve(wish)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(locks.hold(self.folders.state, recipe.stored.id))
            yield await self._build(recipe, stack)

    async def _resolve(self, options: Options) -> SessionSpec:
        options = with_absolute_policy(options)
        if (reference := options.resume) is None:
            stored = StoredSession.new(options.name, real_workspace(options.workspace or "."), {})
        else:
            stored = await self.journal.use(lambda journal: journal.find(reference))
        workspace = real_workspace(options.workspace or stored.workspace)
        settings = load_settings(self.folders, workspace)
        for notice in settings.notices:
            self._notify(notice)
        additions, settings = await discover_plugins(options, settings, workspace, self._notify)
        if options.resume:
            options = taken_over(options, stored, settings, self._notify)
        policy = policy_for(options, settings)
        endpoint = await endpoint_for(options, settings, self._notify)
        require_price(options, endpoint)
        await backend_for(options)  # before a model is downloaded in vain
        endpoint = endpoint or await self._embedded.endpoint(options, settings)
        kept = to_keep(options, endpoint.reference)
        if workspace == stored.workspace and "baseline" in stored.settings:
            kept["baseline"] = stored.settings["baseline"]
        name = options.name or stored.name
        stored = stored._replace(name=name, workspace=workspace, settings=kept)
        instructions, roles = settings.instructions, load_roles(self.folders, workspace)
        return SessionSpec(options, endpoint, policy, instructions, stored, None, additions, roles)

    async def endpoint_like(self, parents: SessionSpec, options: Options) -> Endpoint:
        """For a subagent with another model or thinking level. Raises ConfigError."""
        endpoint, workspace = parents.endpoint, parents.stored.workspace
        if options.model in (parents.options.model, endpoint.reference):
            return evolve(endpoint, thinking=options.thinking)
        if options.base_url and (id := options.model):
            other = with_other_id(endpoint, id, options)
        else:
            settings = load_settings(self.folders, workspace)
            _, settings = await discover_plugins(options, settings, workspace, lambda notice: None)
            plain = evolve(options, api=None, context_window=None)
            if not (found := await endpoint_for(plain, settings, self._notify)):
                raise ConfigError("only the user can start the embedded model. Choose another.")
            other = found
        require_price(options, other)
        return other

    async def _build(self, recipe: SessionSpec, stack: contextlib.AsyncExitStack) -> SessionGroup:
        options, endpoint, _, instructions, stored, *_ = recipe
        backend = await backend_for(options)
        extras = await stack.enter_async_context(
            open_extras(recipe, self.folders, backend.isolates, self._notify)
        )
        clock = TurnDeadline(options.max_seconds)
        sandbox, logs = await self._open_sandbox(recipe, backend, extras, clock, stack)
        model = await stack.enter_async_context(contextlib.aclosing(open_model(endpoint)))
        judge, acceptance = None, None
        if options.verify or options.output_schema is not None:
            from .verification import make_verifier

            judge, acceptance = await make_verifier(
                extras.with_checker(recipe),
                sandbox,
                lambda policy, view: self.open_warm(backend, policy, extras.furnished(view), clock),
                self.folders.state,
            )
        own, ending = (list(judge.tools), judge.instructions) if judge else ([], [])
        delegates = "agent" in options.tools if options.tools is not None else not endpoint.small
        if recipe.role:
            instructions += f"\n\n{recipe.roles.subagent}"
        elif delegates:
            instructions += f"\n\n{recipe.roles.coordinator}"
            own.append(agent)
        system, notices = system_prompt(sandbox, instructions, endpoint.small, ending)
        for notice in (*sandbox.notices, *notices):
            self._notify(notice)

        entries = []
        if options.resume:
            entries = await self.journal.use(lambda journal: journal.entries(stored.id))
        feed = EventBus(
            stored.id, partial(self._read, stored.id), entries[-1].seq if entries else 0
        )
        toolbox = await stack.enter_async_context(extras.attached(feed, sandbox, system, own))
        await self.journal.save(stored)
        stack.push_async_callback(self._drop_if_unused, feed)

        parts = Parts(
            sandbox, logs, model, extras, toolbox, judge, acceptance, feed, entries, clock
        )
        crew = crew_for(self, recipe, parts, stack)
        for call in crew.session.state.running:
            self._notify(
                f"A call of {call.name} was running at a crash, and is not run again. "
                f"See `oarlock sessions show {stored.id}`."
            )
        sandbox.warm_up()
        return crew

    def open_warm(
        self,
        backend: Backend,
        policy: Policy,
        view: WorkspaceMapping,
        clock: TurnDeadline,
        shown: Sequence[str] = (),
    ) -> contextlib.AbstractAsyncContextManager[WarmSandbox]:
        slots = self._slots and CommandSlots(self._slots, clock)
        return open_warm(
            backend, policy, view.source, self.folders, shown=shown, view=view, slots=slots
        )

    async def _open_sandbox(
        self,
        recipe: SessionSpec,
        backend: Backend,
        extras: Extras,
        clock: TurnDeadline,
        stack: contextlib.AsyncExitStack,
    ) -> tuple[WarmSandbox, Logs]:
        folder = private_folder(self.folders.state / "logs" / recipe.stored.id).resolve()
        stack.callback(_remove_if_empty, folder)
        view = recipe.view or WorkspaceMapping(recipe.stored.workspace, recipe.stored.workspace)
        logs, shown = Logs(folder, str(folder)), [str(folder)]
        if view.at != view.source:
            logs, shown = Logs(folder, _COPYS_LOGS), []
            view = view._replace(extra=(*view.extra, Mount("ro", logs.inside, str(folder))))
        manager = self.open_warm(
            backend, recipe.policy, extras.furnished(view), clock, shown + extras.shown
        )
        return await stack.enter_async_context(manager), logs

    async def _read(self, session: str, after: int) -> list[r.Entry]:
        def read() -> list[r.Entry]:  # on a connection of its own: a watcher may outlive ours
            with contextlib.closing(Journal(self.folders.state)) as journal:
                return journal.entries(session, after)

        return await trio.to_thread.run_sync(read)

    async def _drop_if_unused(self, feed: EventBus) -> None:
        if not feed.committed:
            with trio.CancelScope(shield=True), contextlib.suppress(StoreError):
                await self.journal.use(lambda journal: journal.delete(feed.session))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
