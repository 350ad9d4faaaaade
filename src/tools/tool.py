"""What a tool is, and what it is given to work with."""

from __future__ import annotations

import errno
import inspect
import json
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeVar

from ..core.messages import Image, Json
from ..core.model import ToolSpec
from ..core.records import Verified
from ..sandbox.files import Files
from ..sandbox.report.denials import path_denial
from ..sandbox.warm import WarmSandbox
from ..store.images import ImageStore
from .capture import Logs
from .files.names import look_alike, stored_spelling
from .files.versions import KnownFiles
from .schema import conform, schema_of
from .subagents import SubagentActions

T = TypeVar("T")


class ToolKind(Enum):
    READS = auto()  # may run beside other reads
    PLANS = auto()  # changes nothing outside the conversation
    CHANGES = auto()
    EXECUTES = auto()
    VERIFIES = auto()  # runs the user's own check
    DELEGATES = auto()  # what a subagent then does is checked call by call
    ASKS = auto()  # a person answers it; it never runs
    ACTS = auto()  # outside the sandbox, in ways that are not known here
    ACTS_UNASKED = auto()  # likewise, and the user's configuration has said yes


WRITING = (ToolKind.CHANGES, ToolKind.ACTS, ToolKind.ACTS_UNASKED)  # no read-only run has these


class ToolError(Exception):
    """The call failed. The model is told the text; `kind` is for the event."""

    def __init__(self, text: str, kind: str = "failed", details: Json | None = None) -> None:
        super().__init__(text)
        self.kind = kind
        self.details = details or {}


class ToolOutput(NamedTuple):
    text: str
    details: Json
    images: tuple[Image, ...] = ()


class ToolContext(NamedTuple):
    sandbox: WarmSandbox
    logs: Logs
    limit: int  # bytes of a result that the model may be shown
    images: ImageStore
    record: Callable[[Verified], Awaitable[None]]  # writes to the journal
    subagents: Callable[[], SubagentActions] | None  # None for a subagent
    has_running_subagents: Callable[[], bool]
    known: KnownFiles
    call_id: str = ""
    # Takes what a call that is being interrupted has to show.
    keep: Callable[[ToolOutput], None] = lambda output: None
    # Takes live output: the stream, the text, and how many bytes were skipped before it.
    show: Callable[[str, str, int], None] = lambda stream, text, skipped: None

    async def on_path(
        self, path: str, work: Callable[[Files, str], T], changing: bool = False
    ) -> T:
        """Run `work` in a thread, with `path` as it is spelled on disk, and explain its OSError."""

        def run(files: Files) -> T:
            stored = stored_spelling(files, path)
            try:
                return work(files, stored)
            except OSError as error:
                raise self._explain(files, stored, error, changing) from error

        return await self.sandbox.with_files(run)

    def _explain(self, files: Files, path: str, error: OSError, changing: bool) -> ToolError:
        plan = self.sandbox.plan
        if "\0" not in path and error.errno in _MAYBE_DENIED:
            real = plan.real_path(files.absolute(path))
            if denial := path_denial(plan, real, plan.judge()(real), changing):
                return ToolError(denial, "denied")
        hint = _HINTS.get(error.errno or 0, "")
        if error.errno == errno.ENOENT:
            similar = look_alike(files, path)
            if similar:
                hint = f" Did you mean {json.dumps(similar)}? Mind the escaped characters."
        return ToolError(f"{path}: {error.strerror}.{hint}")


_MAYBE_DENIED = (errno.ENOENT, errno.EACCES, errno.EROFS, errno.EBUSY, errno.EPERM)
_HINTS = {
    errno.ENOENT: " Paths start at the workspace; find the file with glob or ls.",
    errno.EISDIR: " List it with ls.",
    errno.ENOTEMPTY: " Remove a whole folder with execute.",
}

Run = Callable[..., Awaitable[str | ToolOutput]]
Preview = Callable[..., Awaitable[str]]


class Tool:
    """An async function of a Context and the model's arguments. Its docstring is for the model."""

    def __init__(self, run: Run, effect: ToolKind, preview: Preview | None = None) -> None:
        """`preview` takes the same arguments, and gives what a person is asked to approve."""
        self.name = run.__name__
        self.run = run
        self.effect = effect
        self.preview = preview

    @cached_property
    def spec(self) -> ToolSpec:
        description = " ".join((inspect.getdoc(self.run) or "").split())
        return ToolSpec(self.name, description, schema_of(self.run))

    def checked(self, arguments: Json) -> Json:
        """Raises ValueError, in words that let a model retry."""
        conformed: Json = conform(arguments, self.spec.parameters)
        return conformed

    def brief_spec(self) -> ToolSpec:
        """For a small model: the first sentence and the required arguments."""
        schema = self.spec.parameters
        properties = {
            name: {"type": schema["properties"][name]["type"]} for name in schema["required"]
        }
        sentence = self.spec.description.partition(". ")[0].rstrip(".") + "."
        return ToolSpec(self.name, sentence, schema | {"properties": properties})


def tool(effect: ToolKind, preview: Preview | None = None) -> Callable[[Run], Tool]:
    return lambda run: Tool(run, effect, preview)
