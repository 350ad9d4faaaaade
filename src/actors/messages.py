"""The messages between a session and the actors around it."""

from __future__ import annotations

from typing import NamedTuple

import trio

from ..core import signals as s
from ..core.messages import Message, ToolCall
from .inbox import Ack, Inbox


class Envelope(NamedTuple):
    """An input for the turn machine. The receipt is settled once its records are committed."""

    input: s.Input
    receipt: Ack | None = None


class GenerateJob(NamedTuple):
    order: s.Generate
    messages: tuple[Message, ...]
    tokens: int
    call_ids: frozenset[str]
    summarised_requests: tuple[str, ...]
    interrupt: trio.CancelScope


class RunJob(NamedTuple):
    call: ToolCall
    interrupt: trio.CancelScope


class SnapshotJob(NamedTuple):
    after: bool
    interrupt: trio.CancelScope


class VerifyJob(NamedTuple):
    answer: str | None
    interrupt: trio.CancelScope


ToolsJob = RunJob | SnapshotJob | VerifyJob


async def deliver(inbox: Inbox[Envelope], input: s.Input) -> None:
    """Send a command, and wait until it is committed. Raises RefusedError."""
    await inbox.command(Envelope(input, receipt := Ack()))
    await receipt.wait()
