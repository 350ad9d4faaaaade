"""A mapping shows a folder at a path other than its own, so a copy can stand in for its original.

A plan is made for the folder where it really is. Only what goes into the sandbox is moved.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..paths import within
from . import system
from .mount import GUARDS, Mount, in_order

_WRITABLE_IN_HOME = (".cache", ".config", ".local/share")  # other programs need room there


class WorkspaceMapping(NamedTuple):
    """This says where a sandbox sees its workspace, and what it gets besides the policy's paths."""

    source: str  # the workspace's path on the host
    at: str  # the workspace's path inside
    home: str = ""  # a folder whose files the sandbox's HOME has, read-only
    extra: tuple[Mount, ...] = ()
    programs: tuple[str, ...] = ()  # folders inside that go first on PATH
    folder: str = ""  # where in the workspace commands and relative paths start
    secrets: tuple[str, ...] = ()  # paths on the host to hide, whatever the policy shows

    @property
    def start(self) -> str:
        """Return the folder, inside, in which commands and relative paths start."""
        if self.folder:
            return f"{self.at}/{self.folder}"
        return self.at

    def inside(self, path: str) -> str:
        """Return the path at which the sandbox sees the host's `path`."""
        if within(path, self.source):
            return self.at + path.removeprefix(self.source)
        return path

    def outside(self, path: str) -> str:
        """Return the host's path for what the sandbox sees at `path`."""
        # The copy may lie within its original, and a path into the copy is already the host's.
        if within(path, self.at) and not within(path, self.source):
            return self.source + path.removeprefix(self.at)
        return path

    def moved(self, mounts: Iterable[Mount]) -> list[Mount]:
        """Return the mounts with their targets inside, leaving out any that show the original."""
        return [self._move(mount) for mount in mounts if not self._is_original(mount.target)]

    def arranged(self, mounts: Iterable[Mount], home: str) -> list[Mount]:
        """Return all that a backend must mount, in order. `home` is the sandbox's HOME."""
        arranged = [*self.moved(mounts), *self.extra]
        if self.home and not within(home, self.at):
            arranged += self._home_mounts(home, arranged)
        return in_order(arranged)

    def _is_original(self, path: str) -> bool:
        return within(path, self.at) and not within(path, self.source)

    def _move(self, mount: Mount) -> Mount:
        source = mount.source
        if mount.kind == "link":
            source = self.inside(mount.source)
        elif mount.kind in GUARDS:
            source = mount.target
        return mount._replace(target=self.inside(mount.target), source=source)

    def _home_mounts(self, home: str, others: list[Mount]) -> list[Mount]:
        """Return mounts that put the files of `self.home` into `home`, around the `others`."""
        # Claiming a name within a folder keeps that folder from being mounted as a whole.
        taken = {f"/{folder}/*" for folder in _WRITABLE_IN_HOME}
        for mount in others:
            if mount.target != home and within(mount.target, home):
                taken.add(mount.target.removeprefix(home))
        found = system.image_mounts(self.home, taken, "the task's setup made it")
        return [mount._replace(target=home + mount.target) for mount in found]
