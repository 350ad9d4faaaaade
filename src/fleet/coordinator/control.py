"""The batch's control socket: commands for one task go to its worker, and others to all."""

from __future__ import annotations

import contextlib
import json
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from ...base.errors import OarlockError, RefusedError
from ...base.text import to_json
from ...control.commands import parse_command
from ...control.lines import CommandReply
from ...core.events import GENERAL, Event
from ...core.messages import Json
from ...core.projector import Usage
from ..output.results import writing
from ..transport.job import STATE, Job
from ..transport.rpc import RpcChannel
from .pool import WorkerPool
from .schedule import Schedule

_WATCHER_BACKLOG = 20_000  # lines
_PS_SECONDS = 4
_STEERS = "steering.jsonl"
_FOR_ALL = ("steer", "pause", "continue")


class LiveTask:
    """A run that has been started and has not ended."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.session = job.spec.stored.id
        self.link: RpcChannel | None = None
        self.preparing = trio.CancelScope()
        self.is_aborted = False
        self.children: set[str] = set()  # the sessions of its subagents that `ps` has shown

    def abort(self) -> None:
        self.is_aborted = True
        self.link.tell("abort", self.session) if self.link else self.preparing.cancel()

    async def ask(self, command: Json) -> Json:
        if not self.link:
            raise RefusedError(f"the task {self.job.id} has not begun. Try again in a moment.")
        command = {"session": self.session} | command
        reply: Json = await self.link.call("handle", command, self.session)
        return reply


class BatchControl:
    pool: WorkerPool

    def __init__(self, name: str, out: Path, schedule: Schedule, stop: Callable[[], None]) -> None:
        self.live: dict[str, LiveTask] = {}  # by session
        self._id, self._name = os.urandom(6).hex(), name
        self._out, self._schedule, self._stop = out, schedule, stop
        self._watchers = weakref.WeakSet[_BatchWatcher]()

    @contextlib.contextmanager
    def open(self, job: Job) -> Iterator[LiveTask]:
        live = LiveTask(job)
        self.live[live.session] = live
        try:
            yield live
        finally:
            del self.live[live.session]

    def publish(self, lines: bytes) -> None:
        for watcher in self._watchers:
            watcher.offer(lines.splitlines())

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.offer([b""])

    async def handle(self, command: Json) -> CommandReply:
        name, reference, fields = parse_command(command)
        if name == "ps":
            return CommandReply({"sessions": await self._describe()})
        by_task = (live for live in self.live.values() if live.job.id == reference)
        if live := self.live.get(str(reference)) or next(by_task, None):
            return await self._for_one(live, name, fields)
        for live in (live for live in self.live.values() if str(reference) in live.children):
            command = fields | {"command": name, "session": reference}
            reply = await live.ask(command)
            is_watch = name == "watch"
            return (
                CommandReply({}, _TaskWatcher(live, reply["watcher"]))
                if is_watch
                else CommandReply(reply)
            )
        if reference in (None, self._id, self._name):
            return await self._for_all(name, fields)
        raise RefusedError("no such task is running here. Give `session`, an id from `ps`.")

    async def _for_one(self, live: LiveTask, name: str, fields: Json) -> CommandReply:
        command = fields | {"command": name}
        if name == "steer":
            return await self._steer(live, command)
        live.is_aborted |= name == "cancel"  # so that it stays so if its worker is lost
        if name == "rename":
            raise RefusedError("a task is known by its id, and cannot be renamed")
        try:
            reply = await live.ask(command)
        except OarlockError:
            if name != "cancel":
                raise
            live.abort()  # it is still being copied or set up
            reply = {}
        if name == "withdraw":
            self._log(live.job.id, fields["id"], None)
        if name == "watch":
            return CommandReply({}, _TaskWatcher(live, reply["watcher"]))
        return CommandReply(reply)

    async def _steer(self, live: LiveTask, command: Json) -> CommandReply:
        async def delivered() -> None:
            reply = await live.ask(command | {"id": id})  # the same id again only waits
            if not reply.get("ok", True):
                raise OarlockError(reply["error"])

        id = command.get("id") or os.urandom(6).hex()
        if id in self._steers(live.job.id) and self._steers(live.job.id)[id] in live.job.prompt:
            return CommandReply(
                {"id": id}
            )  # an earlier attempt took it, and this one began with it
        await live.ask(command | {"id": id, "wait": False})
        self._log(live.job.id, id, command["text"])
        return CommandReply({"id": id}, until=delivered if command.get("wait") else None)

    async def _for_all(self, name: str, fields: Json) -> CommandReply:
        if name == "cancel":
            self._stop()
            return CommandReply({})
        if name == "watch":
            self.pool.want_events()
            self._watchers.add(watcher := _BatchWatcher())
            return CommandReply({}, watcher)
        if name not in _FOR_ALL:
            raise RefusedError(f"{name} is for one task. Give its id from `oarlock ps`.")
        fields |= {"id": fields.get("id") or os.urandom(6).hex()} if name == "steer" else {}
        taken: dict[str, CommandReply] = {}

        async def pass_on(live: LiveTask) -> None:
            with contextlib.suppress(OarlockError):  # it has not begun, or has just ended
                taken[live.job.id] = await self._for_one(live, name, fields)

        async with trio.open_nursery() as nursery:
            for live in self.live.values():
                nursery.start_soon(pass_on, live)
        if not taken:
            raise RefusedError("no task has a turn running just now. Try again in a moment.")
        until = partial(_wait_for_all, list(taken.values())) if fields.get("wait") else None
        return CommandReply({"id": fields.get("id"), "tasks": sorted(taken)}, until=until)

    # A task that starts again has a new session, so its messages are also kept here.

    def steers_of(self, id: str) -> list[str]:
        return list(self._steers(id).values())

    def _steers(self, id: str) -> dict[str, str]:
        steers = {}
        with contextlib.suppress(FileNotFoundError), (self._out / id / _STEERS).open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # cut short, so never acknowledged
                    steer = json.loads(line)
                    steers[steer["id"]] = steer["text"]
        return {id: text for id, text in steers.items() if text is not None}

    def _log(self, task: str, id: str, text: str | None) -> None:
        with writing(path := self._out / task / _STEERS):
            path.parent.mkdir(exist_ok=True)
            with path.open("ab", buffering=0) as file:
                file.write(f"{to_json({'id': id, 'text': text})}\n".encode())
                os.fsync(file.fileno())

    async def _describe(self) -> list[Json]:
        known: dict[str, Json] = {}

        async def ask(link: RpcChannel) -> None:
            with contextlib.suppress(OarlockError), trio.move_on_after(_PS_SECONDS):
                reply = await link.call("handle", {"command": "ps"})
                known.update((session["id"], session) for session in reply["sessions"])

        async with trio.open_nursery() as nursery:
            for seat in self.pool.seats:
                nursery.start_soon(ask, seat.link)
        blank: Json = dict.fromkeys(("model", "sandbox", "permission", "tool", "request"))
        blank |= {"step": 0, "usage": Usage().describe(), "queue": []}
        shared = {"pid": os.getpid(), "journal": str(self._out / STATE)}
        progress = {"total": self._schedule.total, "left": self._schedule.left}
        own = {"id": self._id, "name": self._name, "workspace": str(self._out), "state": "batch"}
        entries = [blank | own | shared | progress]
        for id, live in self.live.items():
            early = {"id": id, "workspace": live.job.spec.stored.workspace, "state": "preparing"}
            task = {"name": live.job.id, "task": live.job.id, "batch": self._id}
            entries.append(known.get(id, blank | early) | shared | task)
        for child in known.values():
            if parent := self.live.get(child.get("parent", "")):
                parent.children.add(child["id"])
                entries.append(child | shared | {"batch": self._id})
        return entries


async def _wait_for_all(outcomes: list[CommandReply]) -> None:
    for outcome in outcomes:
        if outcome.until:
            await outcome.until()


class _TaskWatcher:
    """It asks for each event, so that one who stalls holds nothing up."""

    def __init__(self, live: LiveTask, number: int) -> None:
        assert live.link
        self._next = partial(live.link.call, "next_event", live.session, number)
        self._task = live.job.id

    def __aiter__(self) -> _TaskWatcher:
        return self

    async def __anext__(self) -> Event:
        with contextlib.suppress(OarlockError):
            event: Event | None = await self._next()
            if event:
                return evolve(event, agent=self._task) if event.agent == GENERAL else event
        raise StopAsyncIteration


class _BatchWatcher:
    """Every task's events from now on. One that falls behind loses the oldest, and is told."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_WATCHER_BACKLOG)
        self._lost = 0
        self._bell = trio.Event()

    def offer(self, lines: list[bytes]) -> None:
        """An empty line is the end."""
        self._lost += max(len(self._lines) + len(lines) - _WATCHER_BACKLOG, 0)
        self._lines += lines
        self._bell.set()

    def __aiter__(self) -> _BatchWatcher:
        return self

    async def __anext__(self) -> Event:
        while not self._lines:
            self._bell = trio.Event()
            await self._bell.wait()
        if self._lost:
            text, self._lost = f"{self._lost:,} events were missed. Watch one task instead.", 0
            return Event("notice", text=text, data={"seq": 0, "ts": time.time()})
        if not (line := self._lines.popleft()):
            raise StopAsyncIteration
        return Event(**json.loads(line))
