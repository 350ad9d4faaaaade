"""These test the event bus alone, over a journal that is a list."""

import pytest

from oarlock.actors import event_bus
from oarlock.core import records as r
from oarlock.core.events import Event
from oarlock.core.projector import EventProjector


class Publisher:
    def __init__(self):
        self.entries = []
        self.bus = event_bus.EventBus("session", self.read, seq=0)

    async def read(self, after):
        return self.entries[after:]

    def commit(self, text):
        (entry,) = r.stamped([r.Notice(text)], len(self.entries), ts=0)
        self.entries.append(entry)
        self.bus.publish_committed(entry.seq, EventProjector("session").event(entry))

    def delta(self, text):
        self.bus.publish(Event("text_delta", text=text))

    def output(self, text):
        data = {"id": "call", "stream": "stdout", "skipped_bytes": 0}
        self.bus.publish(Event("tool_output", tool="execute", text=text, data=data))

    async def texts(self, subscription):
        self.bus.close()
        return [event.text async for event in subscription]


@pytest.fixture
def publisher(monkeypatch):
    monkeypatch.setattr(event_bus, "MAX_BACKLOG", 1000)
    return Publisher()


async def test_waiting_deltas_are_joined_but_never_across_another_event(publisher):
    subscription = publisher.bus.subscribe()
    publisher.delta("a")
    publisher.delta("b")
    publisher.commit("stored")
    publisher.delta("c")
    assert await publisher.texts(subscription) == ["ab", "stored", "c"]


async def test_a_late_subscriber_reads_from_the_journal_after_the_seq_that_it_names(publisher):
    for text in ("one", "two", "three"):
        publisher.commit(text)
    assert await publisher.texts(publisher.bus.subscribe(after=1)) == ["two", "three"]


async def test_a_slow_subscriber_misses_deltas_and_no_stored_event(publisher):
    subscription = publisher.bus.subscribe()
    publisher.commit("x" * 2000)
    publisher.delta("missed")
    publisher.commit("kept")
    assert await publisher.texts(subscription) == ["x" * 2000, "kept"]


async def test_a_lossless_subscriber_misses_only_command_output_and_is_told_how_much(publisher):
    subscription = publisher.bus.subscribe(lossless=True)
    publisher.commit("x" * 2000)
    publisher.output("12345")
    publisher.delta("kept")
    publisher.bus.close()
    _, gap, delta = [event async for event in subscription]
    assert (gap.text, gap.data["skipped_bytes"]) == ("", 5)
    assert delta.text == "kept"


async def test_what_a_crash_could_not_store_comes_last(publisher):
    subscription = publisher.bus.subscribe()
    publisher.commit("stored")
    publisher.bus.close(unrecorded=[Event("error", text="crashed")])
    assert await publisher.texts(subscription) == ["stored", "crashed"]
