"""This module has the list in which the user picks, renames or deletes a stored session."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import Any

from rich.text import Text

from ...base.errors import OarlockError, RefusedError
from ...base.text import one_line, printable
from ...config.options import require_name
from ...control.lookup import SessionLocation
from ...core.messages import Json
from ...store import maintenance
from ...store.journal import Journal, StoredSession
from ...store.offline import editing
from ...workspace.cleanup import delete_sessions
from ..input.panels import Picker, PickerItem
from ..render.styles import DIM, GOOD, SEPARATOR, WARNING
from ..session.connections import RemoteConnection
from ..session.threads import in_background
from .context import CommandContext
from .dialogs import ask, confirm

_SORT_KEYS: dict[str, Callable[[Json], Any]] = {
    "last used": lambda session: -session["updated"],
    "newest": lambda session: -session["created"],
    "name": lambda session: (
        not session["name"],
        (session["name"] or session["prompt"]).casefold(),
    ),
}
_KEY_HINTS = {
    "tab": "Tab folder/all",
    "ctrl+n": "Ctrl+N named",
    "ctrl+s": "Ctrl+S sort",
    "ctrl+r": "Ctrl+R rename",
    "ctrl+d": "Ctrl+D delete",
}
_SECONDS_IN_UNIT = {"y": 365 * 86_400, "d": 86_400, "h": 3600, "m": 60}
_MAX_TITLE_CHARACTERS = 40


async def pick_session(context: CommandContext) -> str:
    """Return the id of the session that the user picks, which is empty if there is none."""
    return await _SessionBrowser(context).run()


def is_listed(session: StoredSession) -> bool:
    """Leave out unnamed subagents. One turn can make fifty, which would bury the user's own."""
    return bool(session.name) or not session.settings.get("parent")


class _SessionBrowser:
    """This dialog shows the stored sessions. Its keys filter, sort, rename and delete them."""

    def __init__(self, context: CommandContext) -> None:
        self._display = context.display
        self._conversation = context.conversation
        self._state_folder = context.folders.state
        self._picker = Picker[str](key_hints=_KEY_HINTS)
        self._sessions: dict[str, Json] = {}  # their summaries, by id
        self._orders = cycle(_SORT_KEYS)
        self._order = next(self._orders)
        self._shows_all_folders = False
        self._shows_only_named = False

    async def run(self) -> str:
        await self._read_sessions()
        while True:
            self._load()
            key = await self._display.show(self._picker)
            selected = self._picker.selected or ""
            match key:
                case None:
                    return ""
                case "enter":
                    return selected
                case "tab":
                    self._shows_all_folders = not self._shows_all_folders
                case "ctrl+n":
                    self._shows_only_named = not self._shows_only_named
                case "ctrl+s":
                    self._order = next(self._orders)
                case "ctrl+r" | "ctrl+d" if selected:
                    await self._edit(key, self._sessions[selected])

    async def _read_sessions(self) -> None:
        self._sessions = await in_background(_read_summaries, self._state_folder)

    def _load(self) -> None:
        scope = "all folders" if self._shows_all_folders else "this folder"
        title = ["Sessions", scope]
        if self._shows_only_named:
            title.append("named")
        self._picker.title = SEPARATOR.join([*title, f"by {self._order}"])

        shown = sorted(filter(self._is_shown, self._sessions.values()), key=_SORT_KEYS[self._order])
        items = [_item(session, with_folder=self._shows_all_folders) for session in shown]
        self._picker.load(items, self._picker.selected)

    def _is_shown(self, session: Json) -> bool:
        if session["id"] == self._conversation.id:
            return False
        if self._shows_only_named and not session["name"]:
            return False
        return self._shows_all_folders or session["workspace"] == self._conversation.workspace

    async def _edit(self, key: str, session: Json) -> None:
        try:
            if key == "ctrl+r":
                await self._rename(session)
            else:
                await self._delete(session)
        except OarlockError as error:
            self._display.warn(str(error))
        await self._read_sessions()

    async def _rename(self, session: Json) -> None:
        name = await ask(self._display, "Its new name:", session["name"] or "")
        if not name:
            return
        location = await in_background(SessionLocation, session["id"])
        if location.ps_entry:
            await RemoteConnection(location).send("rename", name=name)
        else:
            await in_background(_rename_stored, self._state_folder, session["id"], name)

    async def _delete(self, session: Json) -> None:
        prompt = one_line(session["prompt"], _MAX_TITLE_CHARACTERS)
        title = session["name"] or prompt or session["id"]
        if session["status"] == "live":
            raise RefusedError(f"“{title}” is live in another process. End it there first.")
        if await confirm(self._display, f"Delete “{title}” for good, with its logs and snapshots?"):
            await in_background(_delete_stored, self._state_folder, session["id"])


def _read_summaries(state_folder: Path) -> dict[str, Json]:
    with closing(Journal(state_folder)) as journal:
        sessions = filter(is_listed, journal.sessions())
        return {session.id: maintenance.summary(journal, session) for session in sessions}


def _rename_stored(state_folder: Path, session_id: str, name: str) -> None:
    require_name(name)
    with editing(state_folder, session_id) as stored:
        stored.journal.save(stored.session._replace(name=name))


def _delete_stored(state_folder: Path, session_id: str) -> None:
    with closing(Journal(state_folder)) as journal:
        delete_sessions(journal, [journal.find(session_id)], skip_live=False)


def _item(session: Json, with_folder: bool) -> PickerItem[str]:
    row = Text()
    searched = [session["name"] or "", session["prompt"], session["id"]]
    row.append(f"{_age(session['updated']):>4} ", DIM)
    if session["status"] == "live":
        row.append("live ", GOOD)
    if session["name"]:
        row.append(f"{session['name']} ", WARNING)
    if with_folder:
        folder = os.path.basename(session["workspace"])
        row.append(one_line(printable(f"{folder}:")), DIM).append(" ")
        searched.append(session["workspace"])
    row.append(one_line(printable(session["prompt"])))
    return PickerItem(session["id"], row, search_text="\n".join(searched))


def _age(timestamp: float) -> str:
    seconds = time.time() - timestamp
    for unit, size in _SECONDS_IN_UNIT.items():
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return "now"
