"""The extensions at work for one session: their tools, commands and hooks."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from ...base.errors import ConfigError, OarlockError, RefusedError, suggest
from ...base.text import well_formed
from ...core.check import Checker
from ...core.events import Event
from ...core.messages import Json
from ...tools.schema import conform
from ...tools.tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput
from ..external_tool import ExternalTool
from .api import Registration, ToolUse
from .calls import ExtensionError, Function, SessionFacts, call_extension
from .loader import ExtensionRegistry

_HOOK_SECONDS = 30
_WORK_SECONDS = 600


class ActiveExtensions:
    def __init__(
        self, registry: ExtensionRegistry, session: SessionFacts, notify: Callable[[str], None]
    ) -> None:
        self._registry, self._session, self._notify = registry, session, notify
        self.tools = [self._tool(entry) for entry in registry.of("tool")]
        self.sections: list[str] = [well_formed(entry.value) for entry in registry.of("section")]

    def _tool(self, entry: Registration) -> Tool:
        spec, function = entry.value

        async def run(context: ToolContext, arguments: Json) -> ToolOutput:
            try:
                result = await self._call(partial(function, **arguments), _WORK_SECONDS)
            except ExtensionError as error:
                raise ToolError(f"{entry.name} failed: {error}") from None
            return ToolOutput(_as_text(result), {})

        effect = ToolKind.READS if entry.flag else ToolKind.ACTS
        return ExternalTool(spec, effect, run, partial(conform, schema=spec.parameters))

    async def before_tool(self, name: str, arguments: Json) -> None:
        for entry in self._registry.of("before_tool"):
            try:
                reason = await self._hook(entry, ToolUse(name, copy.deepcopy(arguments)))
            except ExtensionError as error:
                reason = f"its hook failed: {error}"
            if reason is not None:
                text = f"Not run: the extension {entry.extension} refused it: {reason}"
                raise ToolError(text, "denied")

    async def after_tool(self, name: str, arguments: Json, text: str, error: str | None) -> str:
        for entry in self._registry.of("after_tool"):
            use = ToolUse(name, copy.deepcopy(arguments), text, error)
            try:
                text = text if (instead := await self._hook(entry, use)) is None else instead
            except ExtensionError as failure:
                self._notify(f"A hook of the extension {entry.extension} failed: {failure}")
        return text

    async def on_event(self, event: Event) -> None:
        for entry in self._registry.of(event.kind):
            try:
                await self._call(partial(entry.value, copy.deepcopy(event)), _HOOK_SECONDS)
            except ExtensionError as failure:
                self._notify(f"A hook of the extension {entry.extension} failed: {failure}")

    def checker(self, name: str) -> Checker:
        """Raises ConfigError."""
        checkers: dict[str, Checker] = {e.name: e.value for e in self._registry.of("checker")}
        if name not in checkers:
            raise ConfigError(f"no extension has the checker {name!r}; {suggest(name, checkers)}")
        return checkers[name]

    async def invoke(self, name: str, text: str) -> Json:
        commands = {entry.name: entry for entry in self._registry.of("command")}
        if not (entry := commands.get(name)):
            raise RefusedError(f"no extension has the command {name!r}; {suggest(name, commands)}")
        try:
            result = await self._call(partial(entry.value, text), _WORK_SECONDS)
        except ExtensionError as error:
            raise OarlockError(
                f"/{name} of the extension {entry.extension} failed: {error}"
            ) from None
        return {"text": _as_text(result), "is_prompt": entry.flag}

    def describe(self) -> Json:
        registry = self._registry
        return {
            "extensions": [
                {"name": s.name, "origin": s.origin, "error": registry.failures.get(s.name)}
                for s in registry.sources
            ],
            "commands": [
                {"name": e.name, "description": (inspect.getdoc(e.value) or "").partition("\n")[0]}
                for e in registry.of("command")
            ],
            "shortcuts": [{"key": e.name, "command": e.value} for e in registry.of("shortcut")],
        }

    async def _hook(self, entry: Registration, use: ToolUse) -> str | None:
        result = await self._call(partial(entry.value, use), _HOOK_SECONDS)
        if not isinstance(result, str | None):  # True and False could each mean either
            raise ExtensionError(f"it returned {type(result).__name__}; return a str or None")
        return result

    async def _call(self, function: Function, seconds: float) -> Any:
        return await call_extension(function, seconds, self._session)


def _as_text(result: object) -> str:
    if result is None or isinstance(result, str):
        return well_formed(result or "")
    try:
        return well_formed(json.dumps(result, ensure_ascii=False, default=str))
    except (TypeError, ValueError):
        return well_formed(repr(result))
