"""Talking to the session that is held. Nothing here draws."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ...base.errors import RefusedError
from ...config.options import Options
from ...core.events import Event
from ...core.messages import Json
from .connections import Host
from .controller import SessionController
from .git import Git


class Conversation(SessionController):
    def __init__(self, host: Host, options: Options, heard: Callable[[Event | None], None]) -> None:
        super().__init__(host, options, heard)
        self.git: Git | None = None
        self._images: dict[str, Sequence[str]] = {}  # of our queued messages

    @property
    def model(self) -> str:
        is_wanted = not self.facts or self.options.model != self._opened.model
        return str(self.options.model or "" if is_wanted else self.facts["model"])

    @property
    def permission(self) -> str:
        wanted, held = self.options.permission or "", self.facts.get("permission", "")
        if self.is_attached:
            return str(held)
        return f"{held}→{wanted}" if self.status.is_running and held != wanted else wanted

    @property
    def state(self) -> str:
        if self.doing or not self.status.is_running:
            return self.doing or "idle"
        return (
            "waiting" if self.status.request else "paused" if self.status.is_paused else "working"
        )

    async def send(self, command: str, **fields: Any) -> Json:
        if not self._link:
            async with self._order:
                return await (self._link or await self._ready()).send(command, **fields)
        return await self._link.send(command, **fields)

    async def _look(self) -> Json:
        """The session's own word. Events may still be on their way."""
        sessions = (await self._link.send("ps"))["sessions"] if self._link else []
        return next((s for s in sessions if s["id"] == self.id), {"state": "idle", "queue": []})

    async def say(self, text: str, delivery: str, images: Sequence[str]) -> None:
        """Steer the running turn, or start one. If this raises, nothing was sent."""
        async with self._order:
            while (await self._look())["state"] != "idle":
                try:
                    fields = {"text": text, "delivery": delivery, "images": list(images) or None}
                    self._images[(await self.send("steer", **fields))["id"]] = images
                    return
                except RefusedError:
                    if (await self._look())["state"] not in ("idle", "ending"):
                        raise
                    await asyncio.sleep(0.02)
            await self._prompt(text, images)

    async def carry_on(self) -> None:
        async with self._order:
            await self._prompt(None, ())

    async def _prompt(self, text: str | None, images: Sequence[str]) -> None:
        link = await self._ready()
        self._turn_began.clear()
        turn = asyncio.ensure_future(link.prompt(text, images))
        turn.add_done_callback(lambda _: turn.cancelled() or turn.exception())  # events tell it
        began = asyncio.ensure_future(self._turn_began.wait())
        await asyncio.wait((turn, began), return_when=asyncio.FIRST_COMPLETED)
        began.cancel()
        if not self._turn_began.is_set():
            turn.result()

    async def take_back(self) -> list[tuple[str, Sequence[str]]]:
        """Withdraw the undelivered messages, and give each one's text and images."""
        taken = []
        async with self._order:
            for message in (await self._look())["queue"]:
                with suppress(RefusedError):  # it was delivered just now
                    await self.send("withdraw", id=message["id"])
                    taken.append((message["text"], self._images.pop(message["id"], ())))
        return taken
