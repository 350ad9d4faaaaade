"""This module has the small dialogs in which commands ask the user something."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from ...base.text import visible
from ..display import Display
from ..input.panels import Picker, PickerItem, Question
from ..render.styles import DIM


async def ask(display: Display, question: str, default: str = "") -> str:
    """Return the line that the user types, which is empty if the question is dismissed."""
    answer = await display.show(Question(question, default))
    return answer or ""


async def confirm(display: Display, question: str) -> bool:
    answer = await ask(display, f"{question} [y/N]")
    return answer.lower() in ("y", "yes")


async def confirm_by_typing(display: Display, word: str, warning: str) -> bool:
    """Confirm something dangerous, for which one key would be too easy."""
    answer = await ask(display, f"{warning}\nTo go ahead, type: {word}")
    return answer == word


async def confirm_allow(display: Display) -> bool:
    warning = "With permission allow nothing is asked, and commands may use the host's network."
    return await confirm_by_typing(display, "allow", warning)


def choice(value: str, note: str = "", prefix: str = "") -> PickerItem[str]:
    return PickerItem(value, Text.assemble(prefix, visible(value), (f"  {note}", DIM)))


async def pick(
    display: Display, title: str, choices: Sequence[PickerItem[str]], current: str | None = None
) -> str:
    """Return the value that the user picks, which is empty if the list is dismissed."""
    picker = Picker[str](title)
    picker.load(choices, current)
    if not await display.show(picker):
        return ""
    return picker.selected or ""
