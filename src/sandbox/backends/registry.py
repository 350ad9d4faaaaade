"""This module says what a backend is, and finds one by its name."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from ...base.errors import ConfigError, SandboxError, suggest
from ..mounts.mount import Mount

ENTRY_POINT_GROUP = "oarlock.sandbox_backends"
ISOLATING_BACKENDS = ("namespaces", "bubblewrap")  # in the order that `auto` tries them
# Each has its module and class here. Only the one that is used gets imported.
_BUILT_IN = {
    "namespaces": (".namespaces", "Namespaces"),
    "bubblewrap": (".bubblewrap", "Bubblewrap"),
    "none": (".namespaces", "NoIsolation"),
}


class Backend(Protocol):
    """A backend starts Oarlock's init in a place of its own. Init does all the rest."""

    name: str
    isolates: bool

    async def probe(self) -> None:
        """Raise SandboxError, with the cause and the remedy, unless this works here."""

    async def launch(
        self, mounts: Sequence[Mount], host_network: bool, control: socket.socket
    ) -> None:
        """Start init, as PID 1 among `mounts`, and hand it `control`.

        This may return at once or when init ends, which it does when the host closes the other
        end of `control`. Raises SandboxError if init did not start.
        """


def backend_names() -> list[str]:
    """Return the names of the built-in backends, and then of the installed ones."""
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP).names - set(_BUILT_IN)
    return [*_BUILT_IN, *sorted(installed)]


def load_backend(name: str) -> Backend:
    """Return the backend of that name, whether or not it works on this host."""
    if name not in _BUILT_IN:
        return _load_installed(name)
    module_name, class_name = _BUILT_IN[name]
    backend_class = getattr(import_module(module_name, __package__), class_name)
    return cast(Backend, backend_class())


def _load_installed(name: str) -> Backend:
    from importlib.metadata import entry_points

    entry = next(iter(entry_points(group=ENTRY_POINT_GROUP, name=name)), None)
    if entry is None:
        remedy = suggest(name, ["auto", *backend_names()])
        raise ConfigError(f"unknown sandbox {name!r}; {remedy}")
    try:
        backend_class = entry.load()
        return cast(Backend, backend_class())
    except Exception as error:
        raise SandboxError(
            f"the sandbox backend {name!r} ({entry.value}) failed to load: {error!r}. "
            "Reinstall its package, or choose another with --sandbox."
        ) from error


async def choose_backend(name: str) -> Backend:
    """Return the named backend if it works here. `auto` is the first isolating one that does."""
    candidates = ISOLATING_BACKENDS if name == "auto" else (name,)
    failures = []
    for candidate in candidates:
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
