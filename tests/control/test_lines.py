"""Commands as lines of JSON, without a socket."""

import pytest

from oarlock.control.address import MAX_COMMAND_BYTES
from oarlock.control.commands import parse_command
from oarlock.control.lines import CommandReply, LineSplitter, await_reply, handle_line


def test_a_line_may_arrive_in_pieces_and_blank_ones_are_skipped():
    splitter = LineSplitter()
    assert splitter.feed(b"on") == []
    assert splitter.feed(b"e\n\r\ntwo\nthr") == [b"one", b"two"]


def test_the_end_of_the_stream_ends_the_last_line():
    splitter = LineSplitter()
    splitter.feed(b"last")
    assert splitter.feed(b"") == [b"last"]


def test_a_line_that_is_too_long_is_reported_once_and_before_it_ends():
    splitter = LineSplitter()
    assert splitter.feed(b"x" * (MAX_COMMAND_BYTES + 1)) == [None]
    assert splitter.feed(b"x" * (MAX_COMMAND_BYTES + 1) + b"\nnext\n") == [b"next"]


def test_a_parsed_command_can_be_sent_on_unchanged():
    message = {"command": "steer", "session": "job", "text": "hi", "wait": True}
    assert parse_command(message).to_message() == message


async def crash(*arguments):
    raise KeyError("oops")


async def crash_while_waiting(message):
    return CommandReply({}, until=crash)


@pytest.mark.parametrize("handle", [crash, crash_while_waiting])
async def test_a_bug_in_a_command_is_a_reply_that_names_its_traceback(home, handle):
    reply = await await_reply(await handle_line(b'{"request": 7}', handle))
    (log,) = (home / "crashes").iterdir()
    assert (reply["ok"], reply["error_kind"], reply["request"]) == (False, "internal", 7)
    assert str(log) in reply["error"]
    assert 'raise KeyError("oops")' in log.read_text()
