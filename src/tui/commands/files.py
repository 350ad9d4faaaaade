"""These commands deal with files: /undo, /diff, /export and /image."""

from __future__ import annotations

import hashlib
import os
from functools import partial
from pathlib import Path

from rich.text import Text

from ...base.errors import RefusedError
from ...base.files import write_atomically
from ...base.folders import private_folder
from ...base.text import count, visible
from ...store.export import export_to
from ...store.offline import OfflineSession
from ...workspace import history
from ..input import clipboard
from ..input.editor import is_image, resolve_path
from ..input.matching import paths_starting_with
from ..input.panels import Pager
from ..render.diffs import render_diff
from ..render.styles import WARNING
from ..session.threads import in_background
from .context import CommandContext
from .dialogs import ask, confirm
from .stored import edit_session, read_session, require_history

_MAX_TURN_DIGITS = 9


class _UnconfirmedError(RefusedError):
    """An undo stopped at a warning that the user has not accepted yet."""


def list_files(context: CommandContext, typed: str) -> list[str]:
    return paths_starting_with(typed, context.conversation.workspace)


async def undo(context: CommandContext, argument: str) -> None:
    conversation = context.conversation
    turn = _parse_turn(argument)
    require_history(conversation)
    # The undo runs in a thread, where it cannot ask. So it stops at a warning, and runs again.
    accepted_warning = ""
    async with conversation.closed():
        while True:
            try:
                report = await edit_session(conversation, partial(_undo, turn, accepted_warning))
                break
            except _UnconfirmedError as warning:
                if not await confirm(context.display, f"{warning}. Undo all the same?"):
                    context.display.notify("Nothing was undone.")
                    return
                accepted_warning = str(warning)
        context.display.notify(report)
    context.git.refresh()


def _undo(turn: int | None, accepted_warning: str, stored: OfflineSession) -> str:
    """Undo a turn, and return the report to show."""

    def require_accepted(warning: str) -> None:
        if warning != accepted_warning:
            raise _UnconfirmedError(warning)

    try:
        undone = history.undo(stored, turn, require_accepted)
    except history.NothingToUndoError as error:
        lines = ["there is nothing to undo.", *history.not_covered(error.left_out)]
        raise RefusedError("\n".join(lines)) from None
    return "\n".join([undone.summary(), *history.not_covered(undone.left_out)])


async def diff(context: CommandContext, argument: str) -> None:
    turn = _parse_turn(argument)
    files = 0
    lines: list[Text] = []
    if context.conversation.has_history:
        files, lines = await read_session(context.conversation, partial(_render_changes, turn))
    if files:
        await context.display.show(Pager(f"{count(files, 'file')} changed", lines))
    else:
        warnings = [line.plain for line in lines]
        context.display.notify("\n".join(["No file was changed.", *warnings]))


def _render_changes(turn: int | None, stored: OfflineSession) -> tuple[int, list[Text]]:
    """Return how many files changed, and the diff with warnings of what it does not cover."""
    patches, left_out = history.patches(stored, turn)
    lines = []
    if patches:
        lines = render_diff("".join(patches.values()), with_names=False)
    lines += [Text(visible(warning), WARNING) for warning in history.not_covered(left_out)]
    paths = {change.path for change in patches}
    return len(paths), lines


def _parse_turn(text: str) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_TURN_DIGITS):
        raise RefusedError(f"{text!r} is not a turn. Give its number, counting from 1.")
    return int(text)


async def export(context: CommandContext, typed: str) -> None:
    conversation = context.conversation
    require_history(conversation)
    if not typed:
        # The default is not in the workspace, where git would see it.
        typed = await ask(context.display, "Export to:", f"~/oarlock-{conversation.id}.html")
    if not typed:
        return
    path = Path(resolve_path(typed, conversation.workspace))
    exists = os.path.lexists(path)
    if exists and not await confirm(context.display, f"{path} exists. Overwrite it?"):
        return
    await read_session(conversation, lambda stored: export_to(stored, path))
    context.display.notify(f"Exported to {path}")


async def attach_image(context: CommandContext, typed: str) -> None:
    if typed:
        path = resolve_path(typed.strip("'\""), context.conversation.workspace)
        if not is_image(path):
            raise RefusedError(f"{typed} is not a PNG, JPEG, GIF or WebP file. Check the path.")
    else:
        path = await _save_clipboard_image(context.pasted_images)
    context.editor.attach([path])


async def _save_clipboard_image(folder: Path) -> str:
    image = await in_background(clipboard.read_image)
    digest = hashlib.sha256(image).hexdigest()
    path = private_folder(folder) / f"clipboard-{digest[:8]}.png"
    write_atomically(path, image)
    return str(path)
