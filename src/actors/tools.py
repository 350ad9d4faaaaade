"""The tools actor: a task for each call. Whatever happens, the call gets one result."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

import trio

from ..base.errors import OarlockError, SandboxError
from ..base.text import well_formed
from ..core import records as r
from ..core import signals as s
from ..core.events import Event
from ..core.messages import ToolCall, ToolResult
from ..core.turn import MAX_PARALLEL_CALLS
from ..sandbox.files import Files
from ..tools.registry import ToolRegistry
from ..tools.tool import ToolContext, ToolError, ToolOutput
from ..workspace.snapshots import Snapshots
from .event_bus import EventBus
from .inbox import Inbox
from .messages import Envelope, RunJob, SnapshotJob, ToolsJob, VerifyJob

Judge = Callable[[str | None], Awaitable[s.VerifyFinished]]


class ToolsActor:
    def __init__(
        self,
        toolbox: ToolRegistry,
        context: ToolContext,
        snapshots: Path,
        judge: Judge | None,
        session: Inbox[Envelope],
        feed: EventBus,
    ) -> None:
        self.inbox = Inbox[ToolsJob](MAX_PARALLEL_CALLS)
        self._toolbox = toolbox
        self._context = context
        self._snapshots = snapshots
        self._judge = judge
        self._session = session
        self._feed = feed

    async def run(self) -> None:
        async with trio.open_nursery() as calls:
            while True:
                for job in await self.inbox.receive():
                    if isinstance(job, RunJob):
                        calls.start_soon(self._attend, job)
                    elif isinstance(job, SnapshotJob):
                        calls.start_soon(self._snapshot, job)
                    else:
                        calls.start_soon(self._pass_judgement, job)

    async def _pass_judgement(self, job: VerifyJob) -> None:
        assert self._judge
        judged = s.VerifyFinished(interrupted=True)
        with job.interrupt:
            judged = await self._judge(job.answer)
        await self._session.send(Envelope(judged))

    async def _snapshot(self, job: SnapshotJob) -> None:
        def take(files: Files) -> str:
            with closing(Snapshots(self._snapshots)) as snapshots:
                return snapshots.take(files, self._feed.session, trio.from_thread.check_cancelled)

        record = None
        with job.interrupt:
            try:
                record = r.Snapshotted(await self._context.sandbox.with_files(take), job.after)
            except (OarlockError, OSError) as error:
                record = r.Snapshotted("", job.after)
                await self._session.send(Envelope(r.Notice(f"This turn cannot be undone: {error}")))
        await self._session.send(Envelope(s.SnapshotFinished(record)))

    async def _attend(self, job: RunJob) -> None:
        call, began = job.call, time.monotonic()
        partial = [ToolOutput("", {})]
        context = self._context._replace(
            call_id=call.id, keep=partial.append, show=lambda *output: self._show(call, *output)
        )
        result = None
        with job.interrupt:
            output, error = await self._run(call, context)
            hooks = self._toolbox.hooks
            partial.append(ToolOutput("", output.details))  # a hook may be there to hide the text
            text = await hooks.after_tool(call.name, call.shown(), output.text, error)
            result = output._replace(text=text), error
        if result is None:
            text, details, _ = partial[-1]
            text = f"{text}\n[Interrupted before it finished.]".lstrip("\n")
            result = (
                ToolOutput(text, details | {"termination_reason": "interrupted"}),
                "interrupted",
            )
        (text, details, images), error = result
        details = details | {"duration_ms": round((time.monotonic() - began) * 1000)}
        finished = ToolResult(call.id, call.name, well_formed(text), error, details, images)
        await self._session.send(Envelope(s.ToolFinished(finished)))

    async def _run(self, call: ToolCall, context: ToolContext) -> tuple[ToolOutput, str | None]:
        """The output, and the kind of error if it is one."""
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            tool, arguments = self._toolbox.prepare(call)
            output = await tool.run(context, **arguments)
        except ToolError as error:
            return ToolOutput(str(error), error.details), error.kind
        except SandboxError as error:  # no later call would fare better
            self._session.flag(Envelope(s.Stop("failed", r.Failed(str(error), error.kind))))
            return ToolOutput(str(error), {}), error.kind
        except Exception as error:
            return ToolOutput(f"{call.name} failed: {error!r}", {}), "internal"
        return ToolOutput(output, {}) if isinstance(output, str) else output, None

    def _show(self, call: ToolCall, stream: str, text: str, skipped: int) -> None:
        data = {"id": call.id, "stream": stream, "skipped_bytes": skipped}
        self._feed.publish(Event("tool_output", tool=call.name, text=text, data=data))
