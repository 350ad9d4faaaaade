"""The subagent manager carries out the actions of one session's `agent` tool."""

from __future__ import annotations

import os
import re

import trio
from attrs import evolve

from ...base.errors import ConfigError, RefusedError, suggest
from ...base.text import count, to_json
from ...core import records as r
from ...core.events import GENERAL
from ...core.inputs import Prompt
from ...core.messages import Image, Json, ToolCall
from ...core.subagents import MAX_RUNNING, Subagent
from ...sandbox.files import Files
from ...sandbox.paths import within
from ...tools.registry import ToolRegistry
from ...tools.tool import ToolContext, ToolError, ToolOutput
from ..live import LiveSession, Parent
from ..services import RuntimeServices
from .run import OpenSession, SubagentRun
from .spec import subagent_spec

_NAME = re.compile(r"\w[\w.-]{0,39}")


class SubagentManager:
    """This starts, steers and stops subagents. What it knows of them is in the parent's state.

    It implements `tools.subagents.SubagentActions`.
    """

    def __init__(
        self,
        services: RuntimeServices,
        parent: LiveSession,
        *,
        open_session: OpenSession,
        tools: ToolRegistry,
        context: ToolContext,
    ) -> None:
        self._services = services
        self._parent = parent
        self._open_session = open_session
        self._tools = tools
        self._context = context
        self._runs: dict[str, SubagentRun] = {}  # those that have not ended, by subagent id
        parent.budget.share()

    async def start(self, message: str, name: str | None, options: Json, files: list[str]) -> str:
        subagent_id = self._new_id()
        if name:
            self._require_free(name)
        if "folder" in options:
            folder = await self._context.on_path(options["folder"], _relative_to_workspace)
            options = options | {"folder": folder}
        prompt = await self._prompt_with_files(message, files)
        start = r.SubagentStarted(subagent_id, name or subagent_id, os.urandom(6).hex(), options)
        await self._start_cycle(start, prompt, last_end=None)
        return f"Started {start.name}, with the id {subagent_id}. You will be told when it ends."

    async def resume(self, reference: str, message: str) -> str:
        subagent = self._find(reference)
        if subagent.is_running:
            raise ToolError(f"{subagent.name} is still working. Use send.")
        start = evolve(subagent.start, name=subagent.name)
        await self._start_cycle(start, Prompt(message), last_end=subagent.ends[-1])
        return f"Resumed {subagent.name}. You will be told when it ends."

    async def send(self, reference: str, message: str, follow_up: bool) -> str:
        subagent = self._find(reference)
        run = self._runs.get(subagent.id)
        if run and await run.send(message, follow_up):
            return f"Sent to {subagent.name}."
        raise ToolError(f"{subagent.name} has ended, so it was not sent. Use resume.")

    async def stop(self, reference: str) -> str:
        subagent = self._find(reference)
        if not subagent.is_running:
            return f"{subagent.name} had already ended."
        self._runs[subagent.id].stop()
        await self._parent.group.wait_until(lambda: not self._find(subagent.id).is_running)
        return f"Stopped {subagent.name}."

    def stop_all(self) -> None:
        for run in self._runs.values():
            run.stop()

    async def rename(self, reference: str, name: str) -> str:
        subagent = self._find(reference)
        self._require_free(name)
        await self._parent.group.record(r.SubagentRenamed(subagent.id, name))
        if subagent.id in self._runs:
            self._runs[subagent.id].name = name
        return f"{subagent.name} is now {name}."

    def describe(self, reference: str) -> str:
        subagent = self._find(reference)
        description = subagent.describe()
        session = self._parent.subagents.get(subagent.id)
        if session:
            state = session.view.state
            tools = [call.name for call in state.running_calls]
            description.update(doing=state.activity, step=state.step, tools=tools)
        return to_json(description)

    def describe_all(self) -> str:
        if not self._subagents:
            return "There are none."
        return "\n".join(self.describe(subagent.id) for subagent in self._subagents)

    def read(self, reference: str, cycle: int | None, offset: int, size: int) -> str:
        subagent = self._find(reference)
        if cycle is None:
            cycle = len(subagent.ends)
        if not 1 <= cycle <= len(subagent.ends) or offset < 0:
            finished = count(len(subagent.ends), "cycle")
            raise ToolError(f"{subagent.name} has finished {finished}; they count from 1.")
        end = subagent.ends[cycle - 1]
        page = end.text[offset : offset + size]
        if offset + size < len(end.text):
            page += f"\n[More follows. Go on with offset={offset + size}.]"
        return f"[{subagent.name}, cycle {cycle}: {end.status}]\n{page}"

    @property
    def _subagents(self) -> tuple[Subagent, ...]:
        return self._parent.view.state.subagents

    def _find(self, reference: str) -> Subagent:
        for subagent in self._subagents:
            if reference in (subagent.id, subagent.name):
                return subagent
        remedy = suggest(reference, [subagent.name for subagent in self._subagents])
        raise ToolError(f"There is no subagent {reference!r}; {remedy}", "bad_arguments")

    def _is_taken(self, word: str) -> bool:
        """Ids and names are given in the same argument, so neither may equal another."""
        return any(word in (subagent.id, subagent.name) for subagent in self._subagents)

    def _new_id(self) -> str:
        subagent_id = f"a{len(self._subagents) + 1}"
        while self._is_taken(subagent_id):
            subagent_id += "a"
        return subagent_id

    def _require_free(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ToolError("A name is up to 40 letters, digits, dots and dashes.", "bad_arguments")
        if name == GENERAL or self._is_taken(name):
            raise ToolError(f"The name {name} is taken. Choose another.", "bad_arguments")

    async def _prompt_with_files(self, message: str, paths: list[str]) -> Prompt:
        parts = [message]
        images: list[Image] = []
        for path in paths:
            output = await self._read_file(path, limit=self._context.limit // len(paths))
            parts.append(f"# {path}\n{output.text}")
            images += output.images
        return Prompt("\n\n".join(parts), tuple(images))

    async def _read_file(self, path: str, limit: int) -> ToolOutput:
        """Read with the parent's own `read`, so that no hook or choice of tools is got round."""
        tool, arguments = self._tools.prepare(ToolCall("", "read", to_json({"path": path})))
        await self._tools.hooks.before_tool(tool.name, arguments)
        output = await tool.run(self._context._replace(limit=limit), **arguments)
        assert isinstance(output, ToolOutput)
        text = await self._tools.hooks.after_tool(tool.name, arguments, output.text, None)
        return output._replace(text=text)

    async def _start_cycle(
        self, start: r.SubagentStarted, prompt: Prompt, last_end: r.SubagentEnded | None
    ) -> None:
        if len(self._parent.view.state.running_subagents) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} subagents are working. Wait for one, or stop one.")
        try:
            spec = await subagent_spec(self._services, self._parent, start, last_end)
            parent = Parent(self._parent, start.id)
            run = SubagentRun(parent, spec, start.name, self._services.folders.state)
            self._runs[start.id] = run  # first, so that `stop_all` cannot miss it
            with trio.CancelScope(shield=True):  # once the start is stored, an end must follow
                await self._parent.group.record(evolve(start, session=spec.stored.id))
                self._services.nursery.start_soon(self._run_cycle, start.id, run, prompt)
        except (ConfigError, RefusedError) as error:
            self._runs.pop(start.id, None)
            raise ToolError(f"Not started: {error}", "bad_arguments") from None

    async def _run_cycle(self, subagent_id: str, run: SubagentRun, prompt: Prompt) -> None:
        await run.run(self._open_session, prompt)
        if self._runs.get(subagent_id) is run:  # unless it has been resumed already
            del self._runs[subagent_id]


def _relative_to_workspace(files: Files, folder: str) -> str:
    with files.folder(folder):
        real_path = files.real_path(folder)
    if not within(real_path, files.workspace):
        raise ToolError(f"{folder} is outside the workspace. Choose one in it.", "denied")
    return real_path.removeprefix(files.workspace).lstrip("/")
