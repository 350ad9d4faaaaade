"""A session's subagents: the `agent` tool's actions. Each child is a session of this process."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

import trio

from ...actors.group import SessionGroup
from ...base.errors import ConfigError, RefusedError, suggest
from ...base.text import count, to_json
from ...core import records as r
from ...core.events import GENERAL
from ...core.messages import Image, Json, ToolCall
from ...core.signals import Prompt
from ...core.subagents import MAX_LIVE, Subagent
from ...sandbox.files import Files
from ...sandbox.paths import within
from ...tools.registry import ToolRegistry
from ...tools.tool import ToolContext, ToolError, ToolOutput
from ..spec import SessionSpec
from .run import SubagentRun

if TYPE_CHECKING:
    from ..builder import SessionBuilder

_NAME = re.compile(r"\w[\w.-]{0,39}")


class SubagentManager:
    def __init__(
        self,
        wiring: SessionBuilder,
        parent: SessionGroup,
        recipe: SessionSpec,
        toolbox: ToolRegistry,
    ) -> None:
        self._toolbox = toolbox
        self._wiring, self._parent, self._recipe = wiring, parent, recipe
        self._cycles: dict[str, SubagentRun] = {}  # the latest of each child
        parent.purse.is_shared = True
        parent.session.dismiss = self.dismiss

    def dismiss(self) -> None:
        for cycle in self._cycles.values():
            cycle.scope.cancel()

    @property
    def _children(self) -> tuple[Subagent, ...]:
        return self._parent.session.state.children

    def _find(self, reference: str) -> Subagent:
        for child in self._children:
            if reference in (child.id, child.name):
                return child
        remedy = suggest(reference, [child.name for child in self._children])
        raise ToolError(f"There is no subagent {reference!r}; {remedy}", "bad_arguments")

    def _free(self, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ToolError("A name is up to 40 letters, digits, dots and dashes.", "bad_arguments")
        if name in (GENERAL, *(word for c in self._children for word in (c.id, c.name))):
            raise ToolError(f"The name {name} is taken. Choose another.", "bad_arguments")
        return name

    async def start(
        self, context: ToolContext, message: str, name: str | None, options: Json, files: list[str]
    ) -> str:
        id = f"a{len(self._children) + 1}"
        while any(id in (child.id, child.name) for child in self._children):
            id += "a"
        name = self._free(name) if name else id
        if "folder" in options:
            options["folder"] = await _folder_in_workspace(context, options["folder"])
        parts, images = [message], list[Image]()
        for path in files:
            shown = await self._read(context._replace(limit=context.limit // len(files)), path)
            parts.append(f"# {path}\n{shown.text}")
            images += shown.images
        start = r.SubagentStarted(id, name, os.urandom(6).hex(), options)
        await self._begin(start, Prompt("\n\n".join(parts), tuple(images)), None)
        return f"Started {name}, with the id {id}. You will be told when it ends."

    async def _read(self, context: ToolContext, path: str) -> ToolOutput:
        """As the parent's own `read`, so that no hook or choice of tools is got round."""
        tool, arguments = self._toolbox.prepare(ToolCall("", "read", to_json({"path": path})))
        await self._toolbox.hooks.before_tool(tool.name, arguments)
        output = await tool.run(context, **arguments)
        assert isinstance(output, ToolOutput)
        text = await self._toolbox.hooks.after_tool(tool.name, arguments, output.text, None)
        return output._replace(text=text)

    async def resume(self, reference: str, message: str) -> str:
        child = self._find(reference)
        if child.is_live:
            raise ToolError(f"{child.name} is still working. Use send.")
        start = r.SubagentStarted(child.id, child.name, child.start.session, child.start.options)
        await self._begin(start, Prompt(message), child.ends[-1])
        return f"Resumed {child.name}. You will be told when it ends."

    async def _begin(
        self, start: r.SubagentStarted, prompt: Prompt, last: r.SubagentEnded | None
    ) -> None:
        if len(self._parent.session.state.live_children) >= MAX_LIVE:
            raise ToolError(f"{MAX_LIVE} subagents are working. Wait for one, or stop one.")
        cycle = SubagentRun(self._wiring, self._parent, start)
        try:
            await cycle.prepare(self._recipe, last)
            self._cycles[start.id] = cycle  # first, so that a dismissal cannot miss it
            with trio.CancelScope(shield=True):  # once that is stored, its end is waited for
                await self._parent.record(cycle.start)
                self._wiring.nursery.start_soon(cycle.run, prompt)
        except (ConfigError, RefusedError) as error:
            raise ToolError(f"Not started: {error}", "bad_arguments") from None

    async def send(self, reference: str, message: str, follow_up: bool) -> str:
        child = self._find(reference)
        if child.is_live and await self._cycles[child.id].send(message, follow_up):
            return f"Sent to {child.name}."
        raise ToolError(f"{child.name} has ended, so it was not sent. Use resume.")

    async def stop(self, reference: str) -> str:
        child = self._find(reference)
        if not child.is_live:
            return f"{child.name} had already ended."
        self._cycles[child.id].scope.cancel()
        await self._parent.until(lambda: not self._find(child.id).is_live)
        return f"Stopped {child.name}."

    async def rename(self, reference: str, name: str) -> str:
        child = self._find(reference)
        await self._parent.record(r.SubagentRenamed(child.id, self._free(name)))
        if child.is_live:
            self._cycles[child.id].role.name = name
        return f"{child.name} is now {name}."

    def describe(self, reference: str) -> str:
        child = self._find(reference)
        facts = child.describe()
        if crew := self._parent.children.get(child.id):
            state = crew.session.state
            facts |= {"doing": state.activity, "step": state.step}
            facts |= {"tools": [call.name for call in state.running]}
        return to_json(facts)

    def describe_all(self) -> str:
        return "\n".join(self.describe(child.id) for child in self._children) or "There are none."

    def read(self, reference: str, cycle: int | None, offset: int, size: int) -> str:
        child = self._find(reference)
        number = len(child.ends) if cycle is None else cycle
        if not 1 <= number <= len(child.ends) or offset < 0:
            finished = count(len(child.ends), "cycle")
            raise ToolError(f"{child.name} has finished {finished}; they count from 1.")
        end = child.ends[number - 1]
        more = f"\n[More follows. Go on with offset={offset + size}.]"
        page = end.text[offset : offset + size] + more * (offset + size < len(end.text))
        return f"[{child.name}, cycle {number}: {end.status}]\n{page}"


async def _folder_in_workspace(context: ToolContext, folder: str) -> str:
    def find(files: Files, folder: str) -> str:
        with files.folder(folder):
            real = files.real_path(folder)
        if not within(real, files.workspace):
            raise ToolError(f"{folder} is outside the workspace. Choose one in it.", "denied")
        return real.removeprefix(files.workspace).lstrip("/")

    return await context.on_path(folder, find)
