"""The terminal UI: echo under load, the cost of drawing, and idling"""

import contextlib
import math
import multiprocessing
import os
import random
import re
import select
import subprocess
import time
from pathlib import Path
from statistics import median

from oarlock.core.events import Event
from oarlock.testing import Reply, ScriptedModel
from oarlock.tui.render.styles import Viewport, to_ansi
from oarlock.tui.render.transcript import TranscriptView

from .report import figure, target
from .screen import on_screen

DELTAS = 20_000
PACES = {"at once": 0, "paced": 0.0002}
IDLE_SECONDS = 5
DELTAS_A_FRAME = 20
KEYS = "αβγδεζηθικλμνξπρστυφχψω"  # in no answer, so each can be found in what is drawn
MIXED = """## A heading

Prose with **bold**, `code` and a [link](https://example.com), which goes on for long enough to \
be wrapped on a terminal of the usual width, and then for a little longer.

- one item
- another, with *emphasis*

```python
def area(radius: float) -> float:
    return 3.14 * radius**2  # roughly
```

| name | value |
| --- | --- |
| first | 1 |

"""
SHAPES = {
    "mixed Markdown": ("", MIXED),
    "one paragraph": ("", "a word and **another** "),
    "one code block": ("```python\n", "total = add(total, 'text')  # a remark\n"),
    "one table": ("", "| a cell | `another` | 12 |\n"),
}


def deltas(shape, number):
    start, unit = SHAPES[shape]
    pieces = re.findall(r"\S+\s*", unit)
    return [start, *(pieces * (number // len(pieces) + 1))][:number]


def serve(pipe, pace):
    """In a process of its own, so that it holds up no clock of ours."""
    with ScriptedModel(lambda _: Reply(deltas("mixed Markdown", DELTAS), pace=pace)) as model:
        pipe.send(model.url)
        pipe.recv()


@contextlib.contextmanager
def running(workspace, pace):
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("fork").Process(target=serve, args=(theirs, pace))
    server.start()
    try:
        flags = ("--base-url", ours.recv(), "--model", "m", "--context-window", "9m")
        with on_screen(*flags, "-C", workspace, columns=120) as terminal:
            terminal.see("idle")
            yield terminal
    finally:
        ours.send("stop")
        server.join()


def echoes(terminal):
    """Seconds from each key to its echo, until the turn ends. Output is searched, not emulated."""
    chance = random.Random(7)
    delays = []
    seen = b""

    def read(until, wanted=None):
        nonlocal seen
        fresh = b""
        while not (wanted and wanted in fresh):
            left = until - time.monotonic()
            if left <= 0:
                break
            if select.select([terminal.leader], [], [], left)[0]:
                fresh += os.read(terminal.leader, 1 << 16)
        assert not wanted or wanted in fresh, "a key was never echoed"
        seen += fresh

    terminal.type("go\r")
    while b"Done \xc2\xb7" not in seen:
        seen = seen[-20:]
        read(time.monotonic() + chance.uniform(0.01, 0.04))
        key = KEYS[len(delays) % len(KEYS)]
        began = time.monotonic()
        os.write(terminal.leader, key.encode())
        read(began + 10, key.encode())
        delays.append(time.monotonic() - began)
        os.write(terminal.leader, b"\x7f")
    return delays


def idle_cost(terminal):
    """CPU seconds and wake-ups of all its threads."""

    def used():
        rows = [
            path.read_text().split()
            for path in Path(f"/proc/{terminal.process.pid}/task").glob("*/schedstat")
        ]
        assert rows, "this kernel has no schedstat"
        return sum(int(row[0]) for row in rows) / 1e9, sum(int(row[2]) for row in rows)

    # Trio's worker threads retire after ten seconds, and waking for that is not idling.
    deadline = time.monotonic() + 11
    while time.monotonic() < deadline:
        terminal.read(0.1)
    before = used()
    time.sleep(IDLE_SECONDS)
    return [after - earlier for after, earlier in zip(used(), before, strict=True)]


def drawing_cost(shape, number):
    """CPU seconds to turn an answer into terminal output, with a frame every few deltas."""
    transcript = TranscriptView()
    viewport = Viewport(120)
    began = time.process_time()
    pieces = deltas(shape, number)
    for start in range(0, number, DELTAS_A_FRAME):
        for piece in pieces[start : start + DELTAS_A_FRAME]:
            transcript.on_event(Event("text_delta", text=piece))
        for line in (*transcript.take(viewport, math.inf)[0], *transcript.tail(viewport)):
            to_ansi(line)
    return time.process_time() - began


def run(scratch, options):
    workspace = scratch / "project"
    workspace.mkdir()
    subprocess.run(["git", "init", "-q", workspace], check=True)
    for name, pace in PACES.items():
        delays = []
        for round in range(options.rounds):
            with running(workspace, pace) as terminal:
                delays += echoes(terminal)
                if pace and not round:
                    cpu, wakes = idle_cost(terminal)
        delays = sorted(1000 * delay for delay in delays)
        figure(f"{DELTAS:,} deltas {name}: keys", len(delays), "")
        figure("  echo, median", median(delays), "ms")
        target("  echo, 99th percentile, in ms", delays[int(len(delays) * 0.99)], 30)
        figure("  echo, worst", delays[-1], "ms")
    for shape in SHAPES:
        drawing_cost(shape, 200)  # lexers are compiled on first use
        short, long = (
            median(drawing_cost(shape, number) for _ in range(options.rounds))
            for number in (DELTAS // 4, DELTAS)
        )
        figure(f"drawing {shape}: {DELTAS:,} deltas", long, "s")
        target("  cost a delta, against an answer a quarter as long", long / short / 4, 1.25)
    target(f"idle for {IDLE_SECONDS} s: CPU in ms", cpu * 1000, 0)
    figure("  wake-ups", wakes, "")
