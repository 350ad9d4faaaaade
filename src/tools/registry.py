"""The tools of one session."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ..base.errors import ConfigError, require_choice, suggest
from ..core.messages import Json, ToolCall
from .builtin.ask_user import request_human_input
from .builtin.edit import delete, edit, write
from .builtin.execute import execute
from .builtin.read import ls, read
from .builtin.search import glob, grep
from .builtin.todos import write_todos
from .tool import WRITING, Tool, ToolError, ToolKind

BUILT_IN = {
    t.name: t
    for t in (read, write, edit, delete, ls, glob, grep, execute, write_todos, request_human_input)
}
_IF_SET_UP = {
    "web_search": "Set TAVILY_API_KEY",
    "verify_project": "Add --verify COMMAND",
    "repo": "Write repo.toml",
    "agent": "Only a parent has it",
}
RESERVED = frozenset((*BUILT_IN, *_IF_SET_UP, "skill"))
_FOR_SMALL_MODELS = ("read", "write", "edit", "execute")


def check_names(names: Sequence[str] | None, extra: Sequence[Tool] = ()) -> None:
    for name in names or ():
        require_choice(
            "tool", name, dict.fromkeys([*BUILT_IN, *_IF_SET_UP, *(t.name for t in extra)])
        )


class Hooks(Protocol):
    @property
    def has_hooks(self) -> bool:
        """Say whether `before_tool` may have anything to do."""

    async def before_tool(self, name: str, arguments: Json) -> None:
        """Raises ToolError to refuse the call. It can neither approve nor change it."""

    async def after_tool(self, name: str, arguments: Json, text: str, error: str | None) -> str:
        """What the model is told."""


class ToolRegistry:
    def __init__(
        self,
        names: Sequence[str] | None,
        extra: Sequence[Tool],
        small: bool,
        read_only: bool,
        hooks: Hooks,
    ) -> None:
        """Raises ConfigError for a name that is neither built in nor in `extra`."""
        check_names(names, extra)
        for name in {*(names or ())} - {*BUILT_IN, *(tool.name for tool in extra)}:
            raise ConfigError(f"{name} is not set up. {_IF_SET_UP[name]}, or leave it out.")
        self.hooks = hooks
        self._names, self._small, self._read_only = names, small, read_only
        # The turn machine holds these two, so they are changed in place.
        self.reads: set[str] = set()
        self.changes: set[str] = set()
        self.offer(extra)

    def offer(self, extra: Sequence[Tool]) -> None:
        """Replace all that is not built in. Call it only while no call is pending."""
        known, names = {tool.name: tool for tool in extra} | BUILT_IN, self._names
        if names is None:
            names = [*(_FOR_SMALL_MODELS if self._small else BUILT_IN), *(t.name for t in extra)]
        names = [*names, *(t.name for t in extra if t.effect is ToolKind.VERIFIES)]
        self._tools = {name: known[name] for name in names if name in known}
        offered = [t for t in self._tools.values() if not (self._read_only and t.effect in WRITING)]
        self.specs = [tool.brief_spec() if self._small else tool.spec for tool in offered]
        changing = (
            ()
            if self._read_only
            else (*WRITING, ToolKind.EXECUTES, ToolKind.VERIFIES, ToolKind.DELEGATES)
        )
        for group, effects in ((self.reads, (ToolKind.READS,)), (self.changes, changing)):
            group.clear()
            group.update(tool.name for tool in offered if tool.effect in effects)

    def prepare(self, call: ToolCall) -> tuple[Tool, Json]:
        """The tool and its checked arguments. Raises ToolError."""
        if not (tool := self._tools.get(call.name)):
            remedy = suggest(call.name, [spec.name for spec in self.specs])
            raise ToolError(f"There is no tool {call.name!r}; {remedy}", "unknown_tool")
        try:
            arguments = call.parsed()
        except ValueError as error:
            raise ToolError(
                f"The arguments are not valid JSON ({error}), so nothing was run. If your reply "
                "was cut off, send less at a time.",
                "bad_arguments",
            ) from None
        try:
            return tool, tool.checked(arguments)
        except ValueError as error:
            raise ToolError(f"Bad arguments for {tool.name}: {error}", "bad_arguments") from None
