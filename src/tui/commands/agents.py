"""/agents."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..render.blocks import ListingBlock

if TYPE_CHECKING:
    from ..app import App


async def agents(app: App, _: str) -> None:
    found = (await app.talk.send("agents"))["agents"]
    if not found:
        return app.tell("There are no subagents on this branch.")
    words = "{status}, cycle {cycle}; session {session}"
    app.add(ListingBlock([(child["name"], words.format(**child)) for child in found]))
    return app.tell("`oarlock resume SESSION` shows one, and attaches to it while it works.")
