import random
from itertools import pairwise

import pytest

from oarlock.core.model import ModelError
from oarlock.providers.http.sse import MAX_EVENT_BYTES, EventSplitter

ATOMS = [
    "a",
    " ",
    ":",
    "data:",
    "é",
    "🙂",
    "\u2028",
    "\x85",
    "\x0b",
    "\x0c",
    "\x1e",
    "\0",
    "\ufeff",
]
NOISE = [": comment", ":", "event: data", "id: 1", "retry: 5", "database: no"]


def split(*chunks):
    splitter = EventSplitter()
    return [event for chunk in chunks for event in splitter.feed(chunk)] + splitter.finish()


def random_stream(rng):
    events, lines = [], []
    for _ in range(rng.randrange(6)):
        data = ["".join(rng.choices(ATOMS, k=rng.randrange(6))) for _ in range(rng.randrange(4))]
        for value in data:
            lines += rng.sample(NOISE, rng.randrange(2))
            lines.append(("data: " if value[:1] == " " or rng.random() < 0.5 else "data:") + value)
        lines += [""] * rng.randrange(1, 3)
        events += ["\n".join(data).encode()] if data else []
    text = rng.choice(["", "\ufeff"])
    for line in lines:  # after a lone CR, an empty line's LF would be taken as part of it
        joins = not line and text.endswith("\r")
        text += line + rng.choice(["\r", "\r\n"] if joins else ["\r", "\r\n", "\n"])
    return events, (text.rstrip("\r\n") if rng.random() < 0.2 else text).encode()


def test_any_stream_gives_its_events_however_it_is_cut():
    rng = random.Random(0)
    for _ in range(1000):
        events, data = random_stream(rng)
        cuts = [0, *sorted(rng.choices(range(len(data) + 1), k=rng.randrange(20))), len(data)]
        assert split(data) == events
        assert split(*(data[start:end] for start, end in pairwise(cuts))) == events
        assert split(*(bytes([byte]) for byte in data)) == events


def test_the_limit_is_16_mib_and_is_on_one_event_not_on_the_stream():
    block = b"x" * (1 << 20)
    assert MAX_EVENT_BYTES == 16 << 20
    assert len(split(*[b"data: ", *[block] * 15, b"\n\n"] * 2)) == 2
    for endless in (block, b"data: " + block + b"\n"):
        with pytest.raises(ModelError, match="16 MiB"):
            split(b"data: ", *[endless] * 17)
