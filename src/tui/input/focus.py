"""When the agent's request takes the keys, and when it gives them up."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ...base.errors import OarlockError
from ...core.events import Event
from .requests import Approval, Form, RequestPanel

if TYPE_CHECKING:
    from ..app import App

_QUIET_SECONDS = 0.3  # since the last key, so that a request never opens under someone's fingers


class Attention:
    def __init__(self, app: App) -> None:
        self._app = app
        self.request: RequestPanel | None = None

    @property
    def panel(self) -> RequestPanel | None:
        request = self.request
        return request if request and request.is_open and not request.result.done() else None

    def open(self) -> None:
        if self.request:
            self.request.is_open = True

    def hear(self, event: Event | None) -> None:
        talk, request = self._app.talk, self.request
        if request and talk.status.request is not request.event:
            self.request = None
            if not request.result.done():
                self._dropped(request, event)
        if (waiting := talk.status.request) and not self.request:
            self._ask(waiting)

    def _dropped(self, request: RequestPanel, event: Event | None) -> None:
        request.finish()
        if request.buffer.text:
            self._app.editor.give_back(request.buffer.text)
        if event and event.data.get("by") == "user":
            verdicts = {True: "Approved", False: "Rejected"}
            verdict = verdicts[event.data["approved"]] if "approved" in event.data else "Answered"
            self._app.tell(f"{verdict} from another terminal.")

    def _ask(self, event: Event) -> None:
        self.request = request = (Form if event.kind == "input_request" else Approval)(event)

        async def pass_on() -> None:
            if command := await request.result:
                try:
                    await self._app.talk.send(**command)
                except OarlockError:
                    if self.request is request:
                        self._ask(event)
                    raise

        self._app.start(pass_on())

    def review(self, width: int, height: int) -> None:
        """Before a frame."""
        app, request = self._app, self.request
        if request is None:
            return
        if not request.is_printed and not request.fits(width, height):
            request.is_printed = True  # nothing is approved that could not be read in full
            app.add(request)
        if request.opens_itself and not request.is_open and app.editor.is_empty and not app.panel:
            if (wait := app.last_key + _QUIET_SECONDS - time.monotonic()) > 0:
                app.refresh(wait)
            else:
                request.is_open = True
