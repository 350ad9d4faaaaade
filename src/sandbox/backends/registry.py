"""What a backend is, and how one is chosen."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from ...base.errors import ConfigError, SandboxError, suggest
from ..mounts.mount import Mount

ENTRY_POINT_GROUP = "oarlock.sandbox_backends"
ISOLATING = ("namespaces", "bubblewrap")  # in the order that `auto` tries them
_BUILT_IN = {"namespaces": "Namespaces", "bubblewrap": "Bubblewrap", "none": "NoIsolation"}


class Backend(Protocol):
    """A way to start Oarlock's init in a place of its own. Init does all the rest."""

    name: str
    isolates: bool

    async def probe(self) -> None:
        """Raise SandboxError, with the cause and the remedy, unless this works here."""

    async def launch(
        self, mounts: Sequence[Mount], host_network: bool, control: socket.socket
    ) -> None:
        """Start init, as PID 1 among `mounts`, and hand it `control`.

        May return at once or when init ends, which it does when the host closes the other
        end of `control`. Raises SandboxError if init did not start.
        """


def backend_names() -> list[str]:
    from importlib.metadata import entry_points

    return [*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - set(_BUILT_IN))]


def load_backend(name: str) -> Backend:
    if name in _BUILT_IN:
        module = import_module(
            ".bubblewrap" if name == "bubblewrap" else ".namespaces", __package__
        )
        return cast(Backend, getattr(module, _BUILT_IN[name])())

    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            return cast(Backend, entry.load()())
        except Exception as error:
            raise SandboxError(
                f"the sandbox backend {name!r} ({entry.value}) failed to load: {error!r}. "
                "Reinstall its package, or choose another with --sandbox."
            ) from error
    raise ConfigError(f"unknown sandbox {name!r}; {suggest(name, ['auto', *backend_names()])}")


async def choose_backend(name: str) -> Backend:
    """The named backend if it works here. `auto` is the first isolating one that does."""
    failures = []
    for candidate in ISOLATING if name == "auto" else (name,):
        backend = load_backend(candidate)
        try:
            await backend.probe()
        except SandboxError as error:
            failures.append(error)
        else:
            return backend
    raise SandboxError(
        f"{failures[0]}\nInside a container of your own, `--sandbox none` runs without isolation."
    )
