"""This module runs a program in a pseudo-terminal and emulates its screen. Tests use it too."""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte

OARLOCK = str(Path(sys.executable).with_name("oarlock"))
_DIM = 2
_BLINK = 5
_NORMAL = 22
_STEADY = 25
_ALTERNATE = 1049


class Screen(pyte.Screen):
    """This adds what pyte lacks: scrollback, the alternate screen, and dim text, as `blink`."""

    def __init__(self, columns, lines):
        self.scrollback = []
        self.saved = None  # the main screen, while the alternate one is shown
        super().__init__(columns, lines)

    def text_of(self, row):
        return "".join(self.buffer[row][x].data for x in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1 and self.saved is None:
            self.scrollback.append(self.text_of(0))
        super().index()

    def select_graphic_rendition(self, *codes, **_):
        also = {_DIM: (_BLINK,), _NORMAL: (_NORMAL, _STEADY)}
        super().select_graphic_rendition(*(c for code in codes for c in also.get(code, (code,))))

    def set_mode(self, *modes, **options):
        if _ALTERNATE in modes:
            self.saved = dict(self.buffer), self.cursor.y
            self.buffer.clear()
        super().set_mode(*modes, **options)

    def reset_mode(self, *modes, **options):
        if _ALTERNATE in modes:
            rows, self.cursor.y = self.saved
            self.saved = None
            self.buffer.clear()
            self.buffer.update(rows)
        super().reset_mode(*modes, **options)


class Terminal:
    def __init__(self, process, leader, follower, columns, lines):
        self.process = process
        self.leader = leader
        self.follower = follower
        self.screen = Screen(columns, lines)
        self.raw = bytearray()
        self._stream = pyte.ByteStream(self.screen)

    @property
    def visible(self):
        return "\n".join(map(self.screen.text_of, range(self.screen.lines))).rstrip()

    @property
    def everything(self):
        return "\n".join([*self.screen.scrollback, self.visible])

    def type(self, keys):
        data = keys.encode()
        while data:  # a long paste does not fit at once, and its echo must be read meanwhile
            if select.select([], [self.leader], [], 0)[1]:
                data = data[os.write(self.leader, data[:1024]) :]
            else:
                self.read(0.01)

    def read(self, seconds):
        """Take what comes within that time, and any frame that it begins."""
        while select.select([self.leader], [], [], seconds)[0]:
            data = os.read(self.leader, 65536)
            self.raw += data
            self._stream.feed(data)
            if self.raw.rfind(b"\x1b[?2026h") <= self.raw.rfind(b"\x1b[?2026l"):
                return
            seconds = 5

    def until(self, condition, what="the condition", seconds=30):
        give_up = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < give_up, f"waited in vain for {what}:\n{self.everything}"
            self.read(0.01)

    def see(self, *texts):
        self.until(lambda: all(text in self.visible for text in texts), texts)

    def lose(self, text):
        self.until(lambda: text not in self.visible, f"{text!r} to go")

    def exit_status(self):
        self.until(lambda: self.process.poll() is not None, "the exit")
        while select.select([self.leader], [], [], 0)[0]:
            self.read(0)
        return self.process.returncode

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        termios.tcsetwinsize(self.leader, (lines, columns))


@contextlib.contextmanager
def on_screen(*arguments, columns=100, lines=40, program=OARLOCK, cwd=None, **environment):
    """An environment variable that is None is left out."""
    leader, follower = os.openpty()
    termios.tcsetwinsize(leader, (lines, columns))
    # pyte rewraps nothing when it is resized, and neither does xterm.
    usual = {"TERM": "xterm", "XTERM_VERSION": "pyte", "LC_ALL": "C.UTF-8", "NO_COLOR": None}
    variables = os.environ | usual | {"DISPLAY": None, "WAYLAND_DISPLAY": None} | environment
    with subprocess.Popen(
        [program, *map(str, arguments)],
        **dict.fromkeys(("stdin", "stdout", "stderr"), follower),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        env={name: value for name, value in variables.items() if value is not None},
        cwd=cwd,
    ) as process:
        try:
            yield Terminal(process, leader, follower, columns, lines)
        finally:
            process.kill()
            os.close(leader)
            os.close(follower)
