"""The two backends that the fork server provides."""

from __future__ import annotations

import socket
from collections.abc import Sequence

from ...base.errors import SandboxError
from .. import channel
from ..mounts.mount import Mount, rows
from . import forkserver


class Namespaces:
    name = "namespaces"
    isolates = True
    _works = False  # once seen, for the whole process

    async def probe(self) -> None:
        if Namespaces._works:
            return
        ours, theirs = channel.socket_pair()
        ours.close()  # so that init ends as soon as it has started
        try:
            with theirs:
                await self.launch([], False, theirs)
        except SandboxError as error:
            from .restrictions import diagnose

            raise SandboxError(f"no sandbox can start ({error}). {diagnose()}") from error
        Namespaces._works = True

    async def launch(
        self, mounts: Sequence[Mount], host_network: bool, control: socket.socket
    ) -> None:
        arguments = {"rows": rows(mounts), "host_network": host_network}
        await channel.ask(forkserver.connection(), "isolated", arguments, [control.fileno()])


class NoIsolation:
    name = "none"
    isolates = False

    async def probe(self) -> None:
        pass

    async def launch(
        self, mounts: Sequence[Mount], host_network: bool, control: socket.socket
    ) -> None:
        await channel.ask(forkserver.connection(), "plain", {}, [control.fileno()])
