"""This module builds the prompt of `oarlock run` from its argument and from stdin."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios

from ..base.errors import ConfigError
from ..base.text import human_size, well_formed
from ..tools.files.textfile import DecodedFile, has_undecoded_bytes, is_binary
from .output.console import STDIN, print_notice

MAX_STDIN_BYTES = 1_000_000


def read_prompt(prompt: str | None, add_stdin: bool, resuming: bool) -> str | None:
    """Return the turn's prompt, or None for a resumed session that continues without one."""
    if add_stdin:
        prompt = _with_stdin(prompt)
    elif prompt == "-" or (prompt is None and not os.isatty(STDIN)):
        prompt = _decode(_read_stdin())
    elif _has_piped_input():
        # Stdin stays unread, because a script may be looping over it.
        print_notice("what is piped in is not read. To add it to the prompt, pass --stdin.")
    if prompt and prompt.strip():
        return prompt
    if not resuming:
        raise ConfigError('there is no prompt. Give one, as in: oarlock run "fix the tests"')
    return None


def _with_stdin(prompt: str | None) -> str:
    if os.isatty(STDIN):
        raise ConfigError("--stdin was given, but stdin is a terminal. Pipe something in.")
    data = _read_stdin(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise ConfigError(
            f"--stdin takes at most {human_size(MAX_STDIN_BYTES)}. "
            "Save the text in the workspace, and name that file in the prompt."
        )
    if is_binary(data):
        raise ConfigError("--stdin takes text, and this is binary. For an image, use --image.")
    piped = _decode(data)
    if prompt is None or prompt == "-":
        return piped
    if not piped.strip():
        print_notice("--stdin was given, but nothing was piped in. The prompt is sent alone.")
        return prompt
    return f"{prompt}\n\n{piped}"


def _read_stdin(size: int = -1) -> bytes:
    if sys.stdin is None:  # it was closed before we started
        return b""
    try:
        return sys.stdin.buffer.read(size)
    except OSError as error:
        raise ConfigError(f"cannot read stdin: {error.strerror}. Pipe text in.") from None


def _decode(data: bytes) -> str:
    text = DecodedFile.decode(data).text
    if has_undecoded_bytes(text):
        print_notice("stdin is not UTF-8, so some characters are lost. Convert it with iconv.")
    return well_formed(text)


def _has_piped_input() -> bool:
    """Return whether stdin has something to read, or may yet, without reading any of it."""
    if sys.stdin is None:
        return False
    status = os.fstat(STDIN)
    if stat.S_ISREG(status.st_mode):
        return os.lseek(STDIN, 0, os.SEEK_CUR) < status.st_size
    if stat.S_ISFIFO(status.st_mode):
        poller = select.poll()
        poller.register(STDIN, select.POLLIN)
        is_empty_for_good = poller.poll(0) == [(STDIN, select.POLLHUP)]
        return not is_empty_for_good
    if stat.S_ISSOCK(status.st_mode):  # Node and ksh make their pipes from sockets
        return _waiting_bytes() > 0
    return False


def _waiting_bytes() -> int:
    try:
        answer = fcntl.ioctl(STDIN, termios.FIONREAD, bytes(4))
    except OSError:
        return 0
    return int.from_bytes(answer, sys.byteorder)
