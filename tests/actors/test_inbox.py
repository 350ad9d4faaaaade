"""These test an inbox and an ack alone."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from oarlock.actors.inbox import Ack, Inbox


async def test_commands_overtake_flags_and_data():
    inbox = Inbox(capacity=2)
    await inbox.send("result")
    inbox.flag("cancel")
    await inbox.command("steer")
    assert await inbox.receive() == ["steer", "cancel", "result"]


async def test_a_flag_needs_no_room_and_counts_once():
    inbox = Inbox(capacity=1)
    inbox.post("result")
    inbox.flag("cancel")
    inbox.flag("cancel")
    assert await inbox.receive() == ["cancel", "result"]


async def test_posting_into_a_full_inbox_is_an_error():
    inbox = Inbox(capacity=1)
    inbox.post("first")
    with pytest.raises(trio.WouldBlock):
        inbox.post("second")


async def test_a_sender_waits_for_room_and_its_message_keeps_its_place(nursery):
    inbox = Inbox(capacity=1)
    sent = []

    async def send_two():
        for message in ("first", "second"):
            await inbox.send(message)
            sent.append(message)

    nursery.start_soon(send_two)
    await wait_all_tasks_blocked()
    assert sent == ["first"]
    assert await inbox.receive() == ["first", "second"]


async def test_a_cancelled_receive_loses_nothing():
    inbox = Inbox()
    inbox.post("result")
    with trio.move_on_after(0):
        await inbox.receive()
    assert await inbox.receive() == ["result"]


async def test_only_the_first_settling_of_an_ack_counts():
    ack = Ack()
    ack.settle(ValueError("refused"))
    ack.settle()
    with pytest.raises(ValueError, match="refused"):
        await ack.wait()
