"""This module uses the desktop's clipboard, through whichever of the usual programs is installed.

Its functions block.
"""

from __future__ import annotations

import base64
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ...base.errors import RefusedError
from ...store.images import media_type


class _ClipboardProgram(NamedTuple):
    display_variable: str  # it is set where the program can work
    command: str


_COPY_PROGRAMS = (
    _ClipboardProgram("WAYLAND_DISPLAY", "wl-copy"),
    _ClipboardProgram("DISPLAY", "xclip -selection clipboard"),
    _ClipboardProgram("DISPLAY", "xsel --clipboard --input"),
)
_PASTE_PROGRAMS = (
    _ClipboardProgram("WAYLAND_DISPLAY", "wl-paste --no-newline --type image/png"),
    _ClipboardProgram("DISPLAY", "xclip -selection clipboard -target image/png -out"),
)
_TIMEOUT_SECONDS = 5


def copy(text: str) -> bool:
    """Copy `text`, and say whether any program took it."""
    for command in _usable_commands(_COPY_PROGRAMS):
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                command,
                input=text.encode(),
                # A pipe would stay open, because the program lives on to serve the selection.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
            return True
    return False


def copy_sequence(text: str) -> str:
    """Return the OSC 52 sequence that asks the terminal itself to copy, which works over SSH."""
    encoded = base64.b64encode(text.encode()).decode()
    return f"\x1b]52;c;{encoded}\x07"


def read_image() -> bytes:
    commands = _usable_commands(_PASTE_PROGRAMS)
    if not commands:
        raise RefusedError("reading the clipboard needs wl-paste or xclip. Or use /image FILE.")
    for command in commands:
        with suppress(OSError, subprocess.SubprocessError):
            result = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
            if media_type(result.stdout):
                return result.stdout
    raise RefusedError("the clipboard has no image. Copy one, or use /image FILE.")


def _usable_commands(programs: Sequence[_ClipboardProgram]) -> list[list[str]]:
    commands = []
    for program in programs:
        command = program.command.split()
        if os.environ.get(program.display_variable) and shutil.which(command[0]):
            commands.append(command)
    return commands
