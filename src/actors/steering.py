"""The steering actor: puts a session's commands in one order, and keeps its clock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

from ..base.errors import RefusedError
from ..core import records as r
from ..core import signals as s
from ..core.budget import exhausted
from ..core.steering import SteerStatus, is_retry
from .deadline import TurnDeadline
from .inbox import Ack, Inbox
from .messages import Envelope, deliver


class SteeringActor:
    def __init__(
        self,
        session: Inbox[Envelope],
        fates: Mapping[str, SteerStatus],
        clock: TurnDeadline,
    ) -> None:
        """`fates` is the session's committed view of its messages, by id."""
        self.inbox = Inbox[Envelope]()
        self._session = session
        self._fates = fates
        self._clock = clock
        self._cancelled = Ack()

    def cancel(self) -> Ack:
        """Needs no free slot: all who cancel before the next look at the inbox share one flag."""
        self.inbox.flag(Envelope(s.Stop("cancelled"), self._cancelled))
        return self._cancelled

    async def run(self) -> NoReturn:
        while True:
            commands: list[Envelope] = []
            with self._clock.alarm():
                commands = await self.inbox.receive()
            if any(receipt is self._cancelled for _, receipt in commands):
                self._cancelled = Ack()
            if self._clock.has_just_run_out():
                commands.insert(0, Envelope(self._out_of_time()))
            for command, receipt in commands:
                refusal = None
                try:
                    await self._pass_on(command)
                except RefusedError as error:
                    refusal = error
                if receipt:
                    receipt.settle(refusal)

    async def _pass_on(self, command: s.Input) -> None:
        if isinstance(command, r.SteerQueued) and is_retry(command, self._fates.get(command.id)):
            return
        await deliver(self._session, command)
        if isinstance(command, s.Prompt):
            self._clock.start()

    def _out_of_time(self) -> s.Stop:
        return s.Stop("budget", exhausted(f"{self._clock.seconds:g} s", "--max-seconds"))
