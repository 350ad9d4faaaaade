"""SIGKILL at random moments, while another process steers"""

import contextlib
import itertools
import random
import subprocess
import threading
import time
from collections import Counter

from oarlock.base.errors import OarlockError
from oarlock.control.target import SessionTarget
from oarlock.testing import Call, Reply, ScriptedModel

from .contenders import OARLOCK
from .report import figure

KILLS = 200
KILLS_A_SESSION = 5


def torture(workspace, seed, kills):
    """Kill one session's run `kills` times, then let it finish. Returns what was counted."""
    rng, name = random.Random(seed), f"kill-{seed}"
    numbers, finishing = itertools.count(), threading.Event()
    acknowledged = []
    (workspace / "ran").touch()

    def script(request):
        calls = [
            Call("execute", command=f"echo {next(numbers)} >> ran; sleep 0.01") for _ in range(2)
        ]
        return "done" if finishing.is_set() else Reply(["a", "b"], calls=calls, pace=0.005)

    def commands_run():
        return (workspace / "ran").read_text().split()

    def send(text, delivery):
        SessionTarget(name).send("steer", text=text, id=text, delivery=delivery, wait=False)
        acknowledged.append((text, delivery))

    def steer(rng):
        for number in itertools.count():
            if finishing.wait(rng.random() * 0.06):
                return
            message = f"message {number}", rng.choice(["next", "next", "now", "follow_up"])
            with contextlib.suppress(OarlockError):  # refused: no run is live just now
                send(*message)

    with ScriptedModel(script) as model:
        run = [OARLOCK, "run", "-C", workspace, "--base-url", model.url, "--model", "m"]
        run += ["--context-window", "9m", "--mode", "json"]
        steerer = threading.Thread(target=steer, args=[random.Random(seed)])
        steerer.start()
        try:
            for kill in range(kills):
                flags = ["--resume", name] if kill else ["--name", name, "go"]
                with subprocess.Popen(
                    [*run, *flags], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
                ) as process:
                    if kill == 0 or rng.random() < 0.8:  # else it may die while it is recovering
                        assert b"agent_start" in process.stdout.readline(), "it did not resume"
                    time.sleep(rng.random() * 0.35)
                    # On a busy machine every kill may have come too early to show anything.
                    while kill == kills - 1 and not (acknowledged and commands_run()):
                        assert process.stdout.readline(), "it ended by itself"
                    process.kill()
        finally:
            finishing.set()
            steerer.join()
        last = subprocess.run(
            [*run, "--resume", name], stdin=subprocess.DEVNULL, capture_output=True
        )
    assert last.returncode == 0, last.stderr

    messages = model.requests[-1]["messages"]
    heard = [m["content"] for m in messages if m["role"] == "user"][1:]
    assert Counter(heard) == Counter(text for text, _ in acknowledged), "lost or doubled"
    for is_follow_up in (True, False):
        sent = [text for text, how in acknowledged if (how == "follow_up") == is_follow_up]
        assert [text for text in heard if text in sent] == sent, "out of order"
    ran = commands_run()
    assert len(ran) == len(set(ran)), "a command ran twice"
    unknown = sum(m["content"].startswith("Outcome unknown") for m in messages)
    return Counter(kills=kills, messages=len(heard), commands=len(ran), unknown=unknown)


def run(scratch, options):
    totals = Counter()
    for seed in range(KILLS // KILLS_A_SESSION):
        (workspace := scratch / str(seed)).mkdir()
        totals += torture(workspace, seed, KILLS_A_SESSION)
    figure("kills, each followed by a resume", totals["kills"], "")
    figure("acknowledged messages, each heard once and in order", totals["messages"], "")
    figure("commands, none run twice", totals["commands"], "")
    figure("calls reported as of unknown outcome", totals["unknown"], "")
