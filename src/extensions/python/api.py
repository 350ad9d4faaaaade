"""This is the object that an extension's `setup(api)` is given, to register its parts with."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from attrs import frozen

from ...core.check import Check
from ...core.messages import Json
from ...core.model import ToolSpec
from ...tools.registry import RESERVED_NAMES
from ...tools.schema import schema_of
from .calls import CURRENT_SESSION, Function, SessionFacts
from .registrations import (
    ExtensionChannel,
    ExtensionCommand,
    ExtensionTool,
    Hook,
    HookPoint,
    Named,
    Registrations,
    TopicListener,
)

F = TypeVar("F", bound=Function)

_TOOL_NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"
_COMMAND_NAME = r"[a-z][a-z0-9_]*"
_CHECKER_NAME = r"\w+"


@frozen
class ToolUse:
    """This is a tool call, as a hook sees it. Changing `arguments` has no effect."""

    name: str
    arguments: Json
    text: str | None = None  # after the call: what the model will be told
    error: str | None = None  # after a failed call: a word for why, as in `tool_end`


class ExtensionAPI:
    """An extension registers its tools, commands and hooks through this object, during `setup`.

    Each function may be plain, and then runs in a thread, or `async`, and then runs on Trio.
    A method raises if it is given something that it cannot use. The extension is then skipped.
    """

    def __init__(self, extension: str, channel: ExtensionChannel) -> None:
        self._extension = extension
        self._channel = channel
        self._registrations = Registrations()
        self._is_closed = False

    @property
    def session(self) -> SessionFacts:
        """Return the `id` and `workspace` of the session that the running function serves."""
        facts = CURRENT_SESSION.get()
        if facts is None:
            raise RuntimeError("api.session is for tools, commands and hooks: setup has no session")
        return facts

    @overload
    def tool(self, function: F, /, *, read_only: bool = False) -> F: ...
    @overload
    def tool(self, /, *, read_only: bool = False) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, read_only: bool = False) -> Any:
        """Offer a typed function with a docstring to the model.

        Its calls need approval, unless it is `read_only`.
        """
        if function is None:
            return partial(self.tool, read_only=read_only)
        name = _checked_name(function, _TOOL_NAME)
        if name in RESERVED_NAMES or "__" in name:
            raise ValueError(f"the name {name} is kept for a built-in or MCP tool; choose another")
        description = inspect.getdoc(function)
        if not description:
            raise ValueError(f"the tool {name} needs a docstring, which tells the model its use")
        spec = ToolSpec(name, description, schema_of(function, skip=0))
        tool = ExtensionTool(spec, function, read_only)
        self._pending.tools.append(Named(self._extension, name, tool))
        return function

    @overload
    def command(self, function: F, /, *, prompt: bool = False) -> F: ...
    @overload
    def command(self, /, *, prompt: bool = False) -> Callable[[F], F]: ...
    def command(self, function: Any = None, /, *, prompt: bool = False) -> Any:
        """Add a slash command, which is a function of the rest of the line.

        The text that it returns is shown, or with `prompt` is sent to the model.
        """
        if function is None:
            return partial(self.command, prompt=prompt)
        name = _checked_name(function, _COMMAND_NAME).replace("_", "-")
        _require_one_argument(function)
        command = ExtensionCommand(function, is_prompt=prompt)
        self._pending.commands.append(Named(self._extension, name, command))
        return function

    def shortcut(self, key: str, command: str) -> None:
        """Make a key of the terminal UI, such as "f5", run a slash command, such as "/todo"."""
        if not key.strip() or not command.startswith("/"):
            raise ValueError('write a shortcut like api.shortcut("f5", "/todo")')
        self._pending.shortcuts.append(Named(self._extension, key.strip().lower(), command))

    def prompt_section(self, title: str, text: str) -> None:
        """Add a section to the end of the system prompt."""
        self._pending.sections.append(f"# {title.strip()}\n{inspect.cleandoc(text)}")

    def provider(self, name: str, **table: Any) -> None:
        """Add a provider, with the keys of [providers.NAME]. config.toml can override them."""
        self._pending.providers.append(Named(self._extension, name, table))

    def checker(self, function: F) -> F:
        """Add a check for `--verify ext:NAME`: an async function from a Sandbox to a Verdict."""
        Check(function)  # this raises if the function is not async
        name = _checked_name(function, _CHECKER_NAME)
        _require_one_argument(function)
        self._pending.checkers.append(Named(self._extension, name, function))
        return function

    def before_tool(self, hook: F) -> F:
        """`hook` takes a ToolUse. It returns None, or the reason why the call is refused."""
        return self._add_hook("before_tool", hook)

    def after_tool(self, hook: F) -> F:
        """`hook` takes a ToolUse. It returns None, or a text to tell the model instead."""
        return self._add_hook("after_tool", hook)

    def turn_start(self, hook: F) -> F:
        """`hook` takes the `agent_start` event."""
        return self._add_hook("agent_start", hook)

    def turn_end(self, hook: F) -> F:
        """`hook` takes the `agent_end` event."""
        return self._add_hook("agent_end", hook)

    def subscribe(self, topic: str, listener: Callable[[Any], object]) -> None:
        """Call `listener`, a plain function, with what extensions publish under `topic`."""
        if inspect.iscoroutinefunction(listener):
            raise TypeError("a listener is called at once, so it cannot be async")
        self._pending.listeners.append(TopicListener(self._extension, topic, listener))

    def publish(self, topic: str, value: object = None) -> None:
        """Call the topic's listeners. The value reaches no event, journal or model."""
        self._channel.publish(topic, value)

    @property
    def _pending(self) -> Registrations:
        if self._is_closed:
            raise RuntimeError("setup has returned, and nothing more can be registered")
        return self._registrations

    def _add_hook(self, point: HookPoint, function: F) -> F:
        _require_one_argument(function)
        self._pending.hooks.append(Hook(self._extension, point, function))
        return function

    def _close(self) -> Registrations:
        """Return what was registered, and take no more. This is for the loader, not extensions."""
        self._is_closed = True
        return self._registrations


def _checked_name(function: object, pattern: str) -> str:
    name = getattr(function, "__name__", "")
    if not re.fullmatch(pattern, name):
        raise ValueError(f"{name or function!r} needs a name that matches {pattern}")
    return name


def _require_one_argument(function: Function) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise TypeError(f"{function!r} must be a function of one argument") from None
