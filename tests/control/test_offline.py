"""Commands for a session that is not running."""

from contextlib import closing

import pytest

from oarlock.base.errors import OarlockError, RefusedError
from oarlock.control.target import SessionTarget
from oarlock.core import records as r
from oarlock.store.journal import Journal, StoredSession


@pytest.fixture
def target(home, workspace):
    """Return a stored session that has one undelivered message."""
    session = StoredSession.new("job", str(workspace), {})
    entries = r.stamped([r.SteerQueued("key", "hello", "next")], 0, session.created)
    with closing(Journal(home)) as journal, journal.transaction():
        journal.save(session)
        journal.append([(session.id, entry) for entry in entries])
    return SessionTarget("job")


def test_a_message_can_be_withdrawn(target):
    assert [message["id"] for message in target.describe_waiting()["queue"]] == ["key"]
    assert target.send("withdraw", id="key") == {"ok": True, "stored": True}
    assert target.describe_waiting()["queue"] == []


def test_a_stored_message_can_be_sent_again(target):
    assert target.send("steer", id="key", text="hello") == {"ok": True, "id": "key", "stored": True}


def test_waiting_for_a_stored_message_says_that_it_is_not_delivered(target):
    with pytest.raises(OarlockError, match="delivered on resuming"):
        target.send("steer", id="key", text="hello", wait=True)


@pytest.mark.parametrize(
    ("name", "fields", "refusal"),
    [
        ("steer", {"text": "new"}, "not running.*--resume"),
        ("pause", {}, "not running.*--resume"),
        ("steer", {"id": "key", "text": "other"}, "used for another message"),
        ("approve", {}, "no request is waiting"),
        ("withdraw", {}, "needs the field 'id'"),
        ("reject", {"reason": 7}, "must be of type str"),
    ],
)
def test_a_refusal_names_its_cause(target, name, fields, refusal):
    with pytest.raises(RefusedError, match=refusal):
        target.send(name, **fields)
