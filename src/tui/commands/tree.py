"""This module has /tree, in which the user goes back to a point of the session, or labels one."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle

from rich.text import Text

from ...base.errors import OarlockError
from ...base.text import one_line, printable
from ...core.messages import Json
from ...store.branches import outline, points_of
from ...store.offline import OfflineSession, require_label
from ..display import Display
from ..input.panels import Picker, PickerItem, Question
from ..render.styles import ACCENT, DIM, GOOD, WARNING
from .context import CommandContext
from .stored import edit_session, require_history

_FILTERS: dict[str, Callable[[Json], object]] = {
    "messages": lambda point: point["kind"] in ("user", "assistant", "summary") or point["label"],
    "user": lambda point: point["kind"] == "user",
    "assistant": lambda point: point["kind"] == "assistant",
    "tool results": lambda point: point["kind"] == "result",
    "labelled": lambda point: point["label"],
    "all": lambda point: True,
}
_KEY_HINTS = {"enter": "Enter continues from there", "tab": "Tab kind", "ctrl+l": "Ctrl+L label"}


async def show_tree(context: CommandContext, _: str) -> None:
    conversation = context.conversation
    conversation.require_own()
    conversation.require_idle()
    require_history(conversation)
    browser = _TreeBrowser(context.display, await conversation.read_stored())
    point = await browser.run()
    if point is None and not browser.edited_labels:
        return

    def save(stored: OfflineSession) -> None:
        for seq, label in browser.edited_labels.items():
            stored.label(seq, label)
        if point is None:
            return
        if point["kind"] == "user":  # a prompt is taken back, so that it can be edited
            stored.go_back(stored.point_before(point["seq"]))
        else:
            stored.go_back(point["seq"])

    async with conversation.closed(replay=point is not None):
        await edit_session(conversation, save)
    if point:
        note = "The session continues from here. Files are as the later turns left them."
        context.display.notify(note)
        if point["kind"] == "user":
            context.editor.restore(point["text"])


class _TreeBrowser:
    """This dialog shows the points of a session. It stores nothing itself."""

    def __init__(self, display: Display, stored: OfflineSession) -> None:
        self.edited_labels: dict[int, str] = {}  # by the point's `seq`
        self._display = display
        self._points = points_of(stored)
        self._by_seq: dict[int, Json] = {point["seq"]: point for point in self._points}
        self._picker = Picker[int](key_hints=_KEY_HINTS)
        self._position = stored.entries[-1].seq

    async def run(self) -> Json | None:
        """Return the point to continue from, or None if the user picks none."""
        filters = cycle(_FILTERS)
        filter_name = next(filters)
        while True:
            self._load(filter_name)
            key = await self._display.show(self._picker)
            if key is None:
                return None

            point = None
            if self._picker.selected is not None:
                self._position = self._picker.selected
                point = self._by_seq[self._position]
            if key == "enter":
                return point
            if key == "tab":
                filter_name = next(filters)
            elif point:
                await self._edit_label(point)

    def _load(self, filter_name: str) -> None:
        is_wanted = _FILTERS[filter_name]
        items = [_item(point, depth) for point, depth in outline(self._points) if is_wanted(point)]
        self._picker.title = f"Tree · {filter_name}"
        self._picker.load(items, self._nearest([item.value for item in items]))

    def _nearest(self, listed: list[int]) -> int | None:
        """Return our position if it is listed, or else the current branch's last one before it."""
        if self._position in listed:
            return self._position
        earlier = [seq for seq in listed if seq < self._position and self._by_seq[seq]["current"]]
        return max(earlier, default=None)

    async def _edit_label(self, point: Json) -> None:
        question = Question("Its label; none removes it:", point["label"] or "")
        label = await self._display.show(question)
        if label is None:
            return
        try:
            require_label(label)
        except OarlockError as error:
            self._display.warn(str(error))
            return
        point["label"] = label
        self.edited_labels[point["seq"]] = label


def _item(point: Json, depth: int) -> PickerItem[int]:
    row = Text()
    row.append("│ " * depth, DIM)
    bullet = "• " if point["current"] else "  "
    row.append(bullet, GOOD)
    label = point["label"] or ""
    if label:
        row.append(f"[{one_line(printable(label))}] ", WARNING)
    kind_style = ACCENT if point["kind"] == "user" else DIM
    row.append(f"{point['kind']}: ", kind_style)
    row.append(one_line(printable(point["text"])))
    return PickerItem(point["seq"], row, search_text=f"{label}\n{point['text']}")
