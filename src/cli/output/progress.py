"""A batch's progress on stderr: a line for each task that ends, and at a terminal a live tail."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable
from itertools import islice

import trio

from ...base.text import count, one_line, printable
from ...core.messages import Json
from ...fleet.output.summary import outcome_of
from .console import EXIT_BROKEN_PIPE, write
from .writer import write_soon

_BAR = 24
_SHOWN_TASKS = 5
_MARKS = {"passed": "✓", "failed": "✗"}
# While the tail is drawn, lines do not wrap, so that it is known how many there are.
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class Progress:
    def __init__(self) -> None:
        self.stop: Callable[[int], None] = lambda status: None
        self._is_live = os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"
        self._total = self._done = self._tokens = 0
        self._began = time.monotonic()
        self._outcomes = Counter[str]()
        self._running: dict[str, float] = {}
        self._drawn = 0
        self._writing = trio.Lock()
        self._is_read = True

    def notice(self, text: str) -> None:
        self._say(f"oarlock: {text}")

    def began(self, total: int, left: int) -> None:
        self._total, self._done = total, total - left
        if self._done:
            self._say(f"{count(self._done, 'run')} of {total:,} finished earlier.")

    def started(self, id: str) -> None:
        self._running[id] = time.monotonic()

    def ended(self, id: str, result: Json | None) -> None:
        del self._running[id]
        if result:
            self._done += 1
            self._outcomes[outcome := outcome_of(result)] += 1
            self._tokens += result["usage"]["total_tokens"]
            facts = [result["status"], f"{result['seconds']:.1f} s"]
            facts += ["verified"] * bool(result["verified"])
            facts += [one_line(result["error"] or "", 300)] * (outcome not in _MARKS)
            place = f"[{self._done}/{self._total}] {_MARKS.get(outcome, '!')}"
            self._say(f"{place} {id}: {' · '.join(filter(None, facts))}")

    async def events(self, lines: bytes) -> None:
        async with self._writing:
            try:
                if self._is_read:
                    self._put(self._erase() if os.isatty(1) else "")
                    await write_soon(1, lines)
            except OSError:
                self._is_read = False
                self.stop(EXIT_BROKEN_PIPE)

    async def keep_drawing(self) -> None:
        while self._is_live:
            await trio.sleep(0.25)
            async with self._writing:
                lines = self._tail()
                self._put(self._erase() + _NO_WRAP + "".join(f"{line}\n" for line in lines) + _WRAP)
                self._drawn = len(lines)

    def close(self) -> None:
        self._put(self._erase())

    def _tail(self) -> list[str]:
        now, full = time.monotonic(), _BAR * self._done // max(self._total, 1)
        facts = [f"{self._done:,}/{self._total:,}", f"{len(self._running):,} running"]
        facts += [f"{number:,} {outcome}" for outcome, number in sorted(self._outcomes.items())]
        facts += [count(self._tokens, "token"), f"{now - self._began:,.0f} s"]
        oldest = islice(self._running.items(), _SHOWN_TASKS)
        return [
            f"{'█' * full}{'░' * (_BAR - full)} {' · '.join(facts)}",
            *(f"  {printable(id)}  {now - since:,.0f} s" for id, since in oldest),
        ]

    def _erase(self) -> str:
        drawn, self._drawn = self._drawn, 0
        return f"\x1b[{drawn}F\x1b[J" if drawn else ""

    def _say(self, text: str) -> None:
        self._put(f"{self._erase()}{printable(text)}\n")

    def _put(self, text: str) -> None:
        with contextlib.suppress(OSError):
            write(2, text.encode(errors="replace"))
