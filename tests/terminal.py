"""This module runs the real command in a pseudo-terminal, and reads its raw output."""

import contextlib
import fcntl
import os
import select
import subprocess
import termios

from support import OARLOCK


class Terminal:
    def __init__(self, process, leader):
        self.process = process
        self.leader = leader
        self.screen = ""
        self._seen = 0

    def expect(self, text):
        while text not in self.screen[self._seen :]:
            assert select.select([self.leader], [], [], 30)[0], f"no {text!r} in {self.screen!r}"
            self.screen += os.read(self.leader, 65536).decode(errors="replace")
        self._seen = self.screen.index(text, self._seen) + len(text)

    def type(self, text):
        os.write(self.leader, text.encode())


@contextlib.contextmanager
def in_terminal(*arguments):
    leader, follower = os.openpty()
    with subprocess.Popen(
        [OARLOCK, *map(str, arguments)],
        **dict.fromkeys(("stdin", "stdout", "stderr"), follower),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        try:
            yield Terminal(process, leader)
        finally:
            process.kill()
            os.close(leader)
            os.close(follower)
