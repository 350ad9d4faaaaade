"""The desktop's clipboard, through whichever of the usual programs is there. It all blocks."""

from __future__ import annotations

import base64
import os
import shutil
import subprocess
from contextlib import suppress

from ...base.errors import RefusedError
from ...store.images import media_type

# Each with the variable that says that its display is there.
_COPIERS = (
    ("WAYLAND_DISPLAY", "wl-copy"),
    ("DISPLAY", "xclip -selection clipboard"),
    ("DISPLAY", "xsel --clipboard --input"),
)
_PASTERS = (
    ("WAYLAND_DISPLAY", "wl-paste --no-newline --type image/png"),
    ("DISPLAY", "xclip -selection clipboard -target image/png -out"),
)
_SECONDS = 5


def _usable(programs: tuple[tuple[str, str], ...]) -> list[list[str]]:
    commands = [command.split() for variable, command in programs if os.environ.get(variable)]
    return [command for command in commands if shutil.which(command[0])]


def copy(text: str) -> bool:
    """False if no program took it."""
    quiet = subprocess.DEVNULL  # a pipe would stay open: these go on serving the selection
    for command in _usable(_COPIERS):
        with suppress(OSError, subprocess.SubprocessError):
            data = text.encode()
            subprocess.run(
                command, input=data, stdout=quiet, stderr=quiet, timeout=_SECONDS, check=True
            )
            return True
    return False


def copy_sequence(text: str) -> str:
    """OSC 52, which asks the terminal itself, also over SSH."""
    return f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07"


def image() -> bytes:
    if not (commands := _usable(_PASTERS)):
        raise RefusedError("reading the clipboard needs wl-paste or xclip. Or use /image FILE.")
    for command in commands:
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
            )
            if media_type(done.stdout):
                return done.stdout
    raise RefusedError("the clipboard has no image. Copy one, or use /image FILE.")
