"""One line of a mount plan."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

GUARDS = ("freeze", "pin", "hide")


class Mount(NamedTuple):
    """Something at the path `target` inside a sandbox. By `kind`:

    - `ro`, `rw`, `device`: the host's `source`, read-only, writable, or as a device
    - `tmpfs`: an empty private folder that holds at most `size` bytes
    - `link`: a symlink to `source`
    - `proc`, `devpts`: a new instance of that file system

    Guards narrow what an earlier mount shows. Their `source` is where the host has that:

    - `freeze`: read-only
    - `hide`: unreadable
    - `pin`: unchanged, but a mount point, so that it cannot be renamed or removed
    """

    kind: str
    target: str
    source: str = ""
    size: int = 0
    why: str = ""


def in_order(mounts: Iterable[Mount]) -> list[Mount]:
    """/dev first, for masks are made of /dev/null; then parents before children."""
    return sorted(
        mounts,
        key=lambda m: (m.kind != "device", m.target.count("/"), m.kind in GUARDS, m.target),
    )


def rows(mounts: Iterable[Mount]) -> list[tuple[str, str, str, int]]:
    """Mounts as they are sent to the fork server."""
    return [(mount.kind, mount.target, mount.source, mount.size) for mount in mounts]
