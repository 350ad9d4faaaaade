"""This module tells a batch of the first release that this Ray node has a later Oarlock.

That release has no version handshake. It imports `Carrier` from here on each node, and would
otherwise report that Oarlock is not installed. Nothing in this Oarlock uses the module.
"""

from __future__ import annotations

import struct

_REFUSAL = b"its Ray node has a later build of Oarlock. Install the same one on every machine."

# This is `(1, None, (None, oarlock.OarlockError(_REFUSAL)))`, the failure of the batch's first
# call. It is pickled by hand, because `pickle` would name a module that the first release lacks.
_REPLY = b"(I1\nN(Ncoarlock\nOarlockError\n(V" + _REFUSAL + b"\ntRtt."


class Carrier:
    """This actor ignores what the batch sends, gives the refusal, and ends the stream."""

    def __init__(self) -> None:
        self._unsent = struct.pack("!I", len(_REPLY)) + _REPLY

    def send(self, data: bytes) -> None:
        pass

    def receive(self) -> bytes:
        data = self._unsent
        self._unsent = b""
        return data
