"""What an extension's `setup(api)` is given. docs/extensions.md is the reference."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from attrs import frozen

from ...core.check import Check
from ...core.messages import Json
from ...core.model import ToolSpec
from ...tools.registry import RESERVED
from ...tools.schema import schema_of
from .calls import CURRENT_SESSION, Function, SessionFacts

if TYPE_CHECKING:
    from .loader import Channel

F = TypeVar("F", bound=Function)


@frozen
class ToolUse:
    """A call, as a hook sees it. Changing `arguments` has no effect."""

    name: str
    arguments: Json
    text: str | None = None  # after the call: what the model will be told
    error: str | None = None  # after a failed call: a word for why, as in `tool_end`


class Registration(NamedTuple):
    """One thing that was registered."""

    kind: str
    name: str  # "" if any number of its kind can stand side by side
    extension: str
    value: Any
    flag: bool = False  # a tool that only reads; a command whose text is a prompt


class ExtensionAPI:
    """A method that is given something unfit raises, and the extension is then skipped.

    Each function may be plain, and then runs in a thread, or `async`, and then runs on Trio.
    """

    def __init__(self, extension: str, channel: Channel) -> None:
        self._extension = extension
        self._channel = channel
        self._entries: list[Registration] | None = []

    @property
    def session(self) -> SessionFacts:
        """`id` and `workspace` of the session that the running tool, command or hook serves."""
        if (facts := CURRENT_SESSION.get(None)) is None:
            raise RuntimeError("api.session is for tools, commands and hooks: setup has no session")
        return facts

    @overload
    def tool(self, function: F, /, *, read_only: bool = False) -> F: ...
    @overload
    def tool(self, /, *, read_only: bool = False) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, read_only: bool = False) -> Any:
        """Offer a typed, documented function to the model. Unless `read_only`, it needs a yes."""
        if function is None:
            return lambda function: self.tool(function, read_only=read_only)
        name = _name(function, r"[A-Za-z][A-Za-z0-9_]{0,63}")
        if name in RESERVED or "__" in name:
            raise ValueError(f"the name {name} is kept for a built-in or MCP tool; choose another")
        if not (description := inspect.getdoc(function)):
            raise ValueError(f"the tool {name} needs a docstring, which tells the model its use")
        spec = ToolSpec(name, description, schema_of(function, skip=0))
        self._add("tool", name, (spec, function), read_only)
        return function

    @overload
    def command(self, function: F, /, *, prompt: bool = False) -> F: ...
    @overload
    def command(self, /, *, prompt: bool = False) -> Callable[[F], F]: ...
    def command(self, function: Any = None, /, *, prompt: bool = False) -> Any:
        """A slash command: a function of the rest of the line.

        The text that it returns is shown, or with `prompt` is sent to the model.
        """
        if function is None:
            return lambda function: self.command(function, prompt=prompt)
        name = _name(function, r"[a-z][a-z0-9_]*").replace("_", "-")
        return self._add_function("command", function, name, prompt)

    def shortcut(self, key: str, command: str) -> None:
        """Make a key of the terminal UI, such as "f5", run a slash command, such as "/todo"."""
        if not (key.strip() and command.startswith("/")):
            raise ValueError('write a shortcut like api.shortcut("f5", "/todo")')
        self._add("shortcut", key.strip().lower(), command)

    def prompt_section(self, title: str, text: str) -> None:
        """Add to the end of the system prompt."""
        self._add("section", "", f"# {title.strip()}\n{inspect.cleandoc(text)}")

    def provider(self, name: str, **table: Any) -> None:
        """The keys are those of [providers.NAME] in config.toml, which can override them."""
        self._add("provider", name, table)

    def checker(self, function: F) -> F:
        """An async function of a `Sandbox` that gives a `Verdict`, for `--verify ext:NAME`."""
        Check(function)
        return self._add_function("checker", function, _name(function, r"\w+"))

    def before_tool(self, hook: F) -> F:
        """`hook` takes a ToolUse. It returns None, or the reason why the call is refused."""
        return self._add_function("before_tool", hook)

    def after_tool(self, hook: F) -> F:
        """`hook` takes a ToolUse. It returns None, or a text to tell the model instead."""
        return self._add_function("after_tool", hook)

    def turn_start(self, hook: F) -> F:
        """`hook` takes the `agent_start` event."""
        return self._add_function("agent_start", hook)

    def turn_end(self, hook: F) -> F:
        """`hook` takes the `agent_end` event."""
        return self._add_function("agent_end", hook)

    def subscribe(self, topic: str, listener: Callable[[Any], object]) -> None:
        """`listener`, a plain function, hears what extensions publish under `topic`."""
        if inspect.iscoroutinefunction(listener):
            raise TypeError("a listener is called at once, so it cannot be async")
        self._add("listener", "", (topic, listener))

    def publish(self, topic: str, value: object = None) -> None:
        """Call the topic's listeners. No event, journal or model learns of it."""
        self._channel.publish(topic, value)

    def _add_function(self, kind: str, function: F, name: str = "", flag: bool = False) -> F:
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise TypeError(f"{function!r} must be a function of one argument") from None
        self._add(kind, name, function, flag)
        return function

    def _add(self, kind: str, name: str, value: object, flag: bool = False) -> None:
        if self._entries is None:
            raise RuntimeError("setup has returned, and nothing more can be registered")
        self._entries.append(Registration(kind, name, self._extension, value, flag))

    def _close(self) -> list[Registration]:
        entries, self._entries = self._entries or [], None
        return entries


def _name(function: object, pattern: str) -> str:
    name = getattr(function, "__name__", "")
    if not re.fullmatch(pattern, name):
        raise ValueError(f"{name or function!r} needs a name that matches {pattern}")
    return name
