"""A session as an editor sees it: one id throughout, though a change of mode reopens it."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

import trio
from attrs import evolve

from ...base.errors import OarlockError, RefusedError
from ...base.folders import Folders
from ...config.options import PERMISSIONS, Options
from ...runtime.session import Result
from ...store.journal import Journal, StoredSession
from ..managed_session import ManagedSession
from .relay import EventRelay
from .rpc import INTERNAL_ERROR, RpcError

Open = Callable[[Options], Awaitable[ManagedSession]]


class EditorSession:
    def __init__(
        self,
        hosted: ManagedSession,
        options: Options,
        relay: EventRelay,
        open: Open,
        nursery: trio.Nursery,
    ) -> None:
        self.hosted = self._prompted = hosted
        self.mode = hosted.live.start.permission  # as the editor shows it
        self.notices: list[str] = []  # an editor drops updates that come before it has the id
        self._options = options
        self._relay = relay
        self._open = open
        self._nursery = nursery
        self._changing = trio.Lock()
        self._prompting = self._cancelled = False

    async def follow(self) -> None:
        session = self.hosted.session
        await self._nursery.start(self._relay.follow, session, session.events(lossless=True))

    async def close(self, to_reopen: bool = False) -> None:
        self._cancelled = True
        async with self._changing:
            await self._shut(to_reopen)

    async def cancel(self) -> None:
        self._cancelled = True
        async with self._changing:
            await self.hosted.session.cancel()

    async def prompt(self, text: str, images: Sequence[str]) -> str:
        """Gives the stop reason, once every update of the turn has been sent."""
        if self._prompting:
            raise RefusedError("a turn is already running. Steer it, or wait for it to end.")
        self._prompting, self._cancelled = True, False
        self._relay.updates.shows_prompt = True
        try:
            while self.notices:
                await self._relay.say(self.notices.pop(0))
            result = await self._run(text, images)
            while result and result.status == "cancelled" and await self._was_cut_by_a_switch():
                result = await self._run(None)
        finally:
            self._prompting = self._relay.updates.shows_prompt = False
        return "cancelled" if self._cancelled or not result else self._stop_reason(result)

    async def _run(self, text: str | None, images: Sequence[str] = ()) -> Result | None:
        async with self._changing:
            if self._cancelled:
                return None
            if self.mode != self._mode_in_force or not self.hosted.is_open:
                await self._reopen()
            hosted = self._prompted = self.hosted
            turn = await hosted.start(text, images)
        result = await turn.result()
        last_result = hosted.live.view.last_result
        assert last_result is not None
        await self._relay.catch_up(last_result.agent_end.data["seq"])
        return result

    async def _was_cut_by_a_switch(self) -> bool:
        async with self._changing:
            return self.hosted is not self._prompted and self.hosted.state.has_unfinished_work

    def _stop_reason(self, result: Result) -> str:
        if result.error_kind == "incomplete" and self._relay.updates.was_cut_off:
            return "max_tokens"
        if result.status == "failed":
            raise RpcError(INTERNAL_ERROR, result.error or "the turn failed", result.error_kind)
        if result.status == "budget":
            return "max_turn_requests" if "--max-steps" in (result.error or "") else "max_tokens"
        if result.status == "cancelled":
            return "cancelled"
        return "end_turn"

    @property
    def _mode_in_force(self) -> str:
        return self.hosted.live.start.permission

    async def switch(self, mode: str) -> None:
        """When this returns, nothing runs that `mode` would have stopped or asked about."""
        async with self._changing:
            earlier, self.mode, in_force = self.mode, mode, self._mode_in_force
            if mode == in_force:
                return
            in_turn = self.hosted.state.in_turn
            if in_turn and _only_loosens(in_force, mode):
                await self._relay.say(
                    f"The mode {mode} begins with your next prompt. This turn stays in {in_force}."
                )
                return
            try:
                await self._reopen()
            except OarlockError:
                self.mode = earlier  # the session is closed, and the next prompt tries again
                raise
            if in_turn:
                await self._relay.say(f"What was running was stopped, to go on in the mode {mode}.")

    async def _shut(self, to_reopen: bool) -> None:
        await self.hosted.close()
        await self._relay.catch_up(math.inf)
        if to_reopen and not self.hosted.seq:  # an unused one is dropped, but the editor has its id
            await trio.to_thread.run_sync(_restore, self.hosted.live.stored)

    async def _reopen(self) -> None:
        await self._shut(to_reopen=True)
        options = evolve(self._options, resume=self.hosted.session.id, permission=self.mode)
        self.hosted = await self._open(options)
        await self.follow()


def _only_loosens(old: str, new: str) -> bool:
    # `ask` asks about commands that `read-only` just runs, so it is never only looser.
    return new != "ask" and PERMISSIONS.index(new) > PERMISSIONS.index(old)


def _restore(stored: StoredSession) -> None:
    with closing(Journal(Folders.find().state)) as journal:
        journal.save(stored)
