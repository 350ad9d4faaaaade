"""What the held session adds to the UI: skills, extensions' commands and shortcuts, and /mcp."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ...base.errors import OarlockError
from ...base.text import count, one_line, printable
from ...core.messages import Json
from ..input.keys import ACTIONS, Handlers, sequence, spelled
from ..render.blocks import ListingBlock, NoteBlock
from .registry import COMMANDS, SlashCommand

if TYPE_CHECKING:
    from ..app import App


class PluginUi:
    """What the UI has built in is never replaced."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._facts: Json | None = None  # of the opening that was last asked
        self._warned: set[str] = set()
        self.commands = dict(_BUILT_IN)
        self.shortcuts: dict[str, str] = {}  # by key, a command line

    def follow(self) -> None:
        """Call it when another session may be held."""
        if self._app.talk.id and self._app.talk.facts is not self._facts:
            self._facts = self._app.talk.facts
            self._app.start(self.ask())

    async def ask(self) -> None:
        with suppress(OarlockError):  # it has ended, and that is told elsewhere
            self.take(await self._app.talk.send("extensions"))

    def take(self, offer: Json) -> None:
        self.commands, self.shortcuts = dict(_BUILT_IN), {}
        for command in offer["commands"]:
            if (name := command["name"]) in _BUILT_IN:
                self._warn(f"An extension's /{name} is ignored: that command is built in.")
            else:
                self.commands[name] = SlashCommand(
                    partial(_invoke, name), _brief(command), "[TEXT]"
                )
        for skill in offer["skills"]:
            name = f"skill:{skill['name']}"
            self.commands[name] = SlashCommand(partial(_call_skill, name), _brief(skill), "[TEXT]")
        names = (name for action in ACTIONS for name in self._app.keymap.names(action))
        taken = {sequence(name) for name in (*names, "up", "down")}
        for shortcut in offer["shortcuts"]:
            keys = sequence(key := shortcut["key"])
            if keys is None or len(keys[0]) == 1 or keys in taken:
                self._warn(f"An extension's shortcut {key} is ignored: it is taken, or is no key.")
            else:
                taken.add(keys)
                self.shortcuts[key] = shortcut["command"]
        self._app.rebind()

    def keys(self, handle: Callable[[str], None]) -> Handlers:
        return {key: partial(handle, line) for key, line in self.shortcuts.items()}

    def hotkeys(self) -> list[tuple[str, str]]:
        return [(spelled(key), line) for key, line in self.shortcuts.items()]

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._app.warn(text)


def _brief(item: Json) -> str:
    return one_line(printable(item["description"]), 100)


async def _call_skill(name: str, app: App, text: str) -> None:
    """For a shortcut. One that is typed is sent like any message."""
    app.actions.say(f"/{name} {text}".strip(), "next", ())


async def _invoke(name: str, app: App, text: str) -> None:
    async def invoke() -> None:
        reply = await app.talk.send("invoke", name=name, text=text)
        if reply["text"].strip() and reply["is_prompt"]:
            app.actions.say(reply["text"], "next", ())
        elif reply["text"].strip():
            app.add(NoteBlock(reply["text"], ""))

    app.start(invoke())  # a slow one must not hold back what is typed next


async def _reload(app: App, _: str) -> None:
    app.talk.require_idle()
    async with app.talk.busy("reloading"):
        offer = await app.talk.send("reload")
    app.extending.take(offer)
    for notice in offer["notices"]:
        app.warn(notice)
    loaded = count(sum(not one["error"] for one in offer["extensions"]), "extension")
    app.tell(f"Reloaded {loaded} and {count(len(offer['skills']), 'skill')}.")


async def _mcp(app: App, _: str) -> None:
    if not (servers := (await app.talk.send("mcp"))["servers"]):
        return app.tell("There is no MCP server. Run `oarlock mcp add`, and then /reload.")
    return app.add(
        ListingBlock([(printable(server["name"]), _state(server)) for server in servers])
    )


def _state(server: Json) -> str:
    if server["error"]:
        return f"failed: {server['error']}"
    return f"{count(len(server['tools']), 'tool')}: {', '.join(server['tools'])}".rstrip(": ")


_BUILT_IN = COMMANDS | {
    "mcp": SlashCommand(_mcp, "Show the MCP servers and their tools"),
    "reload": SlashCommand(_reload, "Load extensions, skills and MCP servers again"),
}
