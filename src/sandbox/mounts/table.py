"""A mount table holds mounts by their target, and finds the one that a path lies on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..paths import ancestors
from .mount import Mount, is_bind


class MountTable:
    """The table has at most one mount for each target. It keeps the order of their arrival."""

    def __init__(self, mounts: Iterable[Mount] = ()) -> None:
        self._by_target = {mount.target: mount for mount in mounts}

    def __iter__(self) -> Iterator[Mount]:
        return iter(self._by_target.values())

    def has_target(self, path: str) -> bool:
        return path in self._by_target

    def put(self, mount: Mount) -> None:
        """Add a mount, in place of any other with its target."""
        self._by_target[mount.target] = mount

    def put_if_free(self, mount: Mount) -> None:
        self._by_target.setdefault(mount.target, mount)

    def mount_of(self, path: str) -> Mount | None:
        """Return the nearest mount at or above `path`. Links do not count."""
        for folder in ancestors(path):
            mount = self._by_target.get(folder)
            if mount and mount.kind != "link":
                return mount
        return None

    def is_mount_point(self, path: str) -> bool:
        mount = self._by_target.get(path)
        return mount is not None and mount.kind != "link"

    def is_on_bind(self, path: str) -> bool:
        """Say whether `path` lies in a folder of the host, wherever the host has that folder."""
        mount = self.mount_of(path)
        return mount is not None and is_bind(mount)

    def is_shown(self, path: str) -> bool:
        """Say whether the sandbox has the host's `path` at that same path."""
        mount = self.mount_of(path)
        return mount is not None and is_bind(mount) and mount.source == mount.target

    def is_writable(self, path: str) -> bool:
        """Say whether the sandbox has the host's `path` at that same path, and may change it."""
        mount = self.mount_of(path)
        return mount is not None and mount.kind == "rw" and mount.source == mount.target
