"""One session's skills, extensions and MCP servers. Each kind is imported only if there is one."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from ..base.errors import ConfigError, RefusedError, StoreError
from ..base.folders import Folders
from ..core.check import Checker
from ..core.messages import Json
from ..sandbox.mounts.mapping import WorkspaceMapping
from ..sandbox.paths import Finder
from ..sandbox.policy.definition import Policy
from ..tools.tool import Tool
from .discovery import DiscoveredPlugins, Notify
from .mounts import ExtraMounts

if TYPE_CHECKING:
    from .mcp.manager import McpManager
    from .python.active import ActiveExtensions
    from .skills.catalog import Skills


_LOADED_SKILL = r'(?s)\n\n<skill name="[^"]+" sha256="\w{64}">\n.*</skill>\Z'


def as_typed(message: str) -> str:
    """Without the text of the skill that it called."""
    return re.sub(_LOADED_SKILL, "", message) if message.startswith("/skill:") else message


class SessionPlugins:
    def __init__(
        self,
        nursery: trio.Nursery,
        folders: Folders,
        session: str,
        view: WorkspaceMapping,
        policy: Policy,
        isolates: bool,
        notify: Notify,
    ) -> None:
        self._nursery, self._folders, self._session = nursery, folders, session
        self._view, self._policy, self._notify = view, policy, notify
        self.additions = DiscoveredPlugins()
        self._skills: Skills | None = None
        self._servers: McpManager | None = None
        self.extensions: ActiveExtensions | None = None
        self.furniture = ExtraMounts.find(folders, policy, isolates)

    async def take(self, additions: DiscoveredPlugins, notify: Notify | None = None) -> None:
        """In place of what it had. A server that is unchanged and alive is kept."""
        notify, self.additions = notify or self._notify, additions
        if additions.extensions:
            from .python.active import ActiveExtensions
            from .python.calls import SessionFacts
            from .python.loader import load

            facts = SessionFacts(self._session, self._view.source)
            # Those that fail were named when they were found, unless that was on another machine.
            registry = await load(additions.extensions, self._notify)
            self.extensions = ActiveExtensions(registry, facts, self._notify)
        else:
            self.extensions = None
        self.furniture = self.furniture._replace(skills="")
        self._skills = await self._shelved(notify) if additions.skills else None
        if additions.servers and not self._servers:
            from .mcp.manager import McpManager

            self._servers = McpManager(self._nursery, self._folders, self._view.source)
        if self._servers:
            await self._servers.take(additions.servers, notify)

    async def _shelved(self, notify: Notify) -> Skills:
        from .skills.cache import shelve
        from .skills.catalog import Skills

        skills, notices = self.additions.skills, list[str]()
        hidden = []
        with suppress(ValueError):  # then no sandbox opens, and its error says why
            hidden = [Finder(text, self._view.at) for text in self._policy.filesystem.hide]
        try:
            shelf = await trio.to_thread.run_sync(
                shelve, skills, hidden, self._folders.cache, notices
            )
        except (OSError, StoreError) as error:
            notify(f"The sandbox does not get the skills' files: {error}")
            return Skills(skills, {})
        for notice in notices:
            notify(notice)
        self.furniture = self.furniture._replace(skills=str(shelf))
        at = self.furniture.skills_at
        return Skills(skills, {name: f"{at}/{name}" for name in os.listdir(shelf)})

    @property
    def tools(self) -> list[Tool]:
        return [
            *([self._skills.tool] if self._skills else []),
            *(self.extensions.tools if self.extensions else []),
            *(self._servers.tools if self._servers else []),
        ]

    def sections(self, offered: Container[str]) -> list[str]:
        """For the system prompt, given the tools that are offered."""
        return [
            *self.furniture.sections,
            *([self._skills.section] if self._skills and "skill" in offered else []),
            *(self._servers.sections(offered) if self._servers else []),
            *(self.extensions.sections if self.extensions else []),
        ]

    async def settle(self) -> None:
        if self._servers:
            await self._servers.settle()

    def expanded(self, text: str) -> str:
        if not text.lstrip().startswith("/skill:"):
            return text
        if not self._skills:
            raise RefusedError(f"there are no skills. Put them in {self._folders.config}/skills.")
        return self._skills.expanded(as_typed(text))

    async def before_tool(self, name: str, arguments: Json) -> None:
        if self.extensions:
            await self.extensions.before_tool(name, arguments)

    async def after_tool(self, name: str, arguments: Json, text: str, error: str | None) -> str:
        if not self.extensions:
            return text
        return await self.extensions.after_tool(name, arguments, text, error)

    def checker(self, name: str) -> Checker:
        if not self.extensions:
            raise ConfigError(f"ext:{name} names a checker, and there is no extension. Add -e DIR.")
        return self.extensions.checker(name)

    async def invoke(self, name: str, text: str) -> Json:
        if not self.extensions:
            raise RefusedError(f"there is no extension, and so no command {name!r}.")
        return await self.extensions.invoke(name, text)

    async def server_states(self) -> list[Json]:
        return await self._servers.states() if self._servers else []

    def describe(self) -> Json:
        skills = [{"name": s.name, "description": s.description} for s in self.additions.skills]
        empty: Json = {"extensions": [], "commands": [], "shortcuts": []}
        return (self.extensions.describe() if self.extensions else empty) | {"skills": skills}
