"""What a session gains when the user has set it up, and otherwise never imports."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import trio
from attrs import evolve

from ..actors.event_bus import EventBus
from ..base.errors import ConfigError, RefusedError, ungrouped
from ..base.folders import Folders
from ..config.auth import stored_key
from ..config.keys import header_value
from ..config.options import Options
from ..config.settings import load_settings
from ..core.check import PythonCheck
from ..core.events import GENERAL, Event
from ..core.messages import Json
from ..core.model import Request
from ..extensions.discovery import DiscoveredPlugins, discover_plugins, wants_servers
from ..extensions.plugins import SessionPlugins
from ..sandbox.mounts.mapping import WorkspaceMapping
from ..sandbox.warm import WarmSandbox
from ..tools.registry import ToolRegistry
from ..tools.tool import Tool
from .spec import Notify, SessionSpec

_TAVILY_VARIABLE = "TAVILY_API_KEY"
_OTEL_VARIABLE = "OARLOCK_OTEL"
_CHECKER = "ext:"
_LAST_HOOKS_SECONDS = 5


@asynccontextmanager
async def open_extras(
    recipe: SessionSpec, folders: Folders, isolates: bool, notify: Notify
) -> AsyncIterator[Extras]:
    """Lasts as long as the session, and so do its MCP servers."""
    view = recipe.view or WorkspaceMapping(recipe.stored.workspace, recipe.stored.workspace)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            kit = SessionPlugins(
                nursery, folders, recipe.stored.id, view, recipe.policy, isolates, notify
            )
            try:
                await kit.take(_needed(recipe.additions, recipe.options))
                yield Extras(nursery, kit, recipe, folders, notify)
            finally:
                nursery.cancel_scope.cancel()


class Extras:
    """Joins a kit to its session. Until `attached`, it knows only what the sandbox needs."""

    def __init__(
        self,
        nursery: trio.Nursery,
        kit: SessionPlugins,
        recipe: SessionSpec,
        folders: Folders,
        notify: Notify,
    ) -> None:
        self._nursery, self._kit, self._recipe = nursery, kit, recipe
        self._folders, self._notify = folders, notify
        self._heard = trio.Event()  # set once the turn hooks have caught up
        self._heard.set()
        self._reloading = trio.Lock()
        self.shown = kit.furniture.shown
        self.expanded = kit.expanded

    @property
    def additions(self) -> DiscoveredPlugins:
        """As of the last reload."""
        return self._kit.additions

    def furnished(self, view: WorkspaceMapping) -> WorkspaceMapping:
        return self._kit.furniture.furnished(view)

    def with_checker(self, recipe: SessionSpec) -> SessionSpec:
        """Raises ConfigError."""
        check = recipe.options.verify
        if not check or isinstance(check, PythonCheck) or not isinstance(check.run, str):
            return recipe
        if not check.run.startswith(_CHECKER):
            return recipe
        check = evolve(check, run=self._kit.checker(check.run.removeprefix(_CHECKER).strip()))
        return recipe._replace(options=evolve(recipe.options, verify=check))

    @asynccontextmanager
    async def attached(
        self, feed: EventBus, sandbox: WarmSandbox, system: str, own: Sequence[Tool]
    ) -> AsyncIterator[ToolRegistry]:
        """`own` are offered beside the built-in tools, whatever else comes and goes."""
        options, endpoint = self._recipe.options, self._recipe.endpoint
        self._sandbox, self._system = sandbox, system
        self._own = [*_search_tools(self._folders), *_repo_tools(self._folders), *own]
        read_only, tools = options.permission == "read-only", self._tools()
        self._toolbox = ToolRegistry(options.tools, tools, endpoint.small, read_only, self._kit)
        feed.taps.append(self._tap)
        async with AsyncExitStack() as stack:
            if _wants_spans():
                from ..telemetry.export import export_spans

                await stack.enter_async_context(export_spans(endpoint, feed, self._notify))
            try:
                yield self._toolbox
            finally:
                with trio.move_on_after(_LAST_HOOKS_SECONDS, shield=True):
                    await self._heard.wait()

    def _tools(self) -> list[Tool]:
        return [*self._kit.tools, *self._own]

    def request(self) -> Request:
        """The system prompt and the tools, as they are now."""
        self._toolbox.offer(self._tools())
        specs = self._toolbox.specs
        sections = self._kit.sections({spec.name for spec in specs})
        return Request("\n\n".join([self._system, *sections]), (), specs)

    async def revise(self) -> Request:
        """For the next request, which waits for turn hooks, a reload, and changed tool lists."""
        if not self._heard.is_set():
            await self._heard.wait()
        if self._reloading.locked():
            async with self._reloading:
                pass
        await self._kit.settle()
        return self.request()

    def _tap(self, event: Event) -> None:
        # A subagent's events pass through here too, and it runs the hooks itself.
        is_wanted = event.kind in ("agent_start", "agent_end") and event.agent == GENERAL
        if is_wanted and (extensions := self._kit.extensions):
            earlier, self._heard = self._heard, (heard := trio.Event())

            async def hear() -> None:
                await earlier.wait()
                await extensions.hear(event)
                heard.set()

            self._nursery.start_soon(hear)

    async def obey(self, command: str, fields: Json, is_busy: bool) -> Json:
        if command == "mcp":
            return {"servers": await self._kit.server_states()}
        if command == "invoke":
            return await self._kit.invoke(fields["name"], fields.get("text", ""))
        if command == "reload":
            if is_busy or self._recipe.view:
                raise RefusedError("a turn is running. Reload once it has ended.")
            async with self._reloading:
                notices = await self._reload()
            return self._kit.describe() | {"notices": notices}
        return self._kit.describe()

    async def _reload(self) -> list[str]:
        workspace, plan = self._recipe.stored.workspace, self._sandbox.plan
        settings = load_settings(self._folders, workspace)
        notices, options = list(settings.notices), evolve(self._recipe.options, tools=None)
        additions, _ = await discover_plugins(options, settings, workspace, notices.append, True)
        await self._kit.take(_needed(additions, self._recipe.options), notices.append)
        if (extra := self.furnished(plan.view).extra) != plan.view.extra:
            plan.view = plan.view._replace(extra=extra)
            await self._sandbox.stop()
            notices.append("Skills changed, so the sandbox restarts: its /tmp and jobs are gone.")
        self.request()  # a parked call may be carried on with before the next request
        return notices


def _needed(additions: DiscoveredPlugins, options: Options) -> DiscoveredPlugins:
    """A subagent is handed its parent's, and may have fewer tools."""
    return additions if wants_servers(options) else additions._replace(servers={})


def _search_tools(folders: Folders) -> list[Tool]:
    key, source = stored_key(folders, "tavily"), "auth.json (`oarlock auth login tavily`)"
    if not key:
        key = header_value(os.environ.get(_TAVILY_VARIABLE, ""), source := _TAVILY_VARIABLE)
    if not key:
        return []
    from ..tools.builtin.web_search import search_tool

    return [search_tool(key, source)]


def _repo_tools(folders: Folders) -> list[Tool]:
    if not (folders.config / "repo.toml").exists():
        return []
    from ..tools.builtin.repo import repo_tool

    return [repo_tool(folders)]


def _wants_spans() -> bool:
    value = os.environ.get(_OTEL_VARIABLE, "").strip().lower()
    if value not in ("", "0", "false", "1", "true"):
        raise ConfigError(f"{_OTEL_VARIABLE} is {value!r}. Set it to 1 to export spans, or to 0.")
    return value in ("1", "true")
