"""The channel between a batch and a worker."""

import contextlib
import pickle
import socket
import struct

import pytest
import trio
import trio.testing

from oarlock import OarlockError
from oarlock.base.errors import RefusedError, ungrouped
from oarlock.fleet.coordinator.engines import start_worker
from oarlock.fleet.on_ray import Carrier
from oarlock.fleet.transport.protocol import BatchChannel, WorkerCalls, WorkerChannel
from oarlock.fleet.transport.rpc import VERSION, ConnectionLostError, VersionMismatchError


def framed(payload):
    return struct.pack("!I", len(payload)) + payload


def pickle_that_makes(folder):
    """Return a pickle that shows whether it was loaded."""
    return b"cos\nmkdir\n(V" + bytes(folder) + b"\ntR."


class Service:
    def __init__(self, stream):
        self._stream = stream

    async def handle_command(self, message):
        if "refuse" in message:
            raise RefusedError("no")
        return message

    async def abort(self, session_id):
        await self._stream.aclose()

    async def undeclared(self):
        return "reached"


@contextlib.asynccontextmanager
async def connected_worker():
    batch_end, worker_end = trio.testing.memory_stream_pair()
    worker = WorkerChannel(batch_end)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(worker.serve, None, nursery)
            nursery.start_soon(BatchChannel(worker_end).serve, Service(worker_end), nursery)
            yield worker
            nursery.cancel_scope.cancel()


async def test_a_call_returns_a_value_larger_than_one_read():
    message = {"text": "x" * 3_000_000}
    async with connected_worker() as worker:
        assert await worker.call(WorkerCalls.handle_command, message=message) == message


async def test_a_refusal_is_still_a_refusal_at_the_other_end():
    async with connected_worker() as worker:
        with pytest.raises(RefusedError, match="no"):
            await worker.call(WorkerCalls.handle_command, {"refuse": True})


@pytest.mark.parametrize("method", [Service.undeclared, Service.__init__])
async def test_only_what_the_protocol_declares_can_be_called(method):
    async with connected_worker() as worker:
        with pytest.raises(OarlockError, match="is not a call of WorkerCalls"):
            await worker.call(method)


async def test_calls_fail_once_the_other_end_is_gone():
    async with connected_worker() as worker:
        with pytest.raises(ConnectionLostError):
            await worker.call(WorkerCalls.abort, "the call that was under way")
        with pytest.raises(ConnectionLostError):
            await worker.call(WorkerCalls.handle_command, {})


async def test_a_worker_of_another_version_is_refused_with_both_versions():
    ours, theirs = trio.testing.memory_stream_pair()
    await theirs.send_all(framed(b"Oarlock 9.0 (protocol 7)"))
    with pytest.raises(VersionMismatchError) as raised:
        await WorkerChannel(ours).exchange_versions()
    assert str(raised.value) == f"it has Oarlock 9.0 (protocol 7). Install {VERSION} there."


async def test_a_batch_unpickles_nothing_before_the_version(tmp_path):
    ours, theirs = trio.testing.memory_stream_pair()
    await theirs.send_all(framed(pickle_that_makes(tmp_path / "loaded")))
    with pytest.raises(VersionMismatchError, match="another build"):
        await WorkerChannel(ours).exchange_versions()
    assert not (tmp_path / "loaded").exists()


def test_a_worker_process_gives_its_version_and_unpickles_nothing_before_the_batchs(tmp_path):
    process, connection = start_worker()
    with process, connection, connection.makefile("rb") as replies:
        connection.sendall(framed(pickle_that_makes(tmp_path / "loaded")))
        connection.shutdown(socket.SHUT_WR)
        assert replies.read() == framed(VERSION.encode())
    assert process.returncode == 0
    assert not (tmp_path / "loaded").exists()


def test_a_batch_of_the_first_release_gets_an_error_for_its_first_call():
    carrier = Carrier()
    frame = carrier.receive()
    number, method, (value, error) = pickle.loads(frame[4:])
    assert frame == framed(frame[4:])
    assert (number, method, value, type(error)) == (1, None, None, OarlockError)
    assert "Install the same one" in str(error)
    assert carrier.receive() == b""
