"""Showing a folder at a path other than its own, so that a copy can stand in for its original.

A plan is made for the folder where it really is. Only what goes into the sandbox is moved.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..paths import within
from . import system
from .mount import GUARDS, Mount, in_order

_STAY_WRITABLE = (".cache", ".config", ".local/share")  # other programs need room there


class WorkspaceMapping(NamedTuple):
    source: str  # the workspace, on the host
    at: str  # and inside
    home: str = ""  # a folder whose files the sandbox's HOME has, read-only
    extra: tuple[Mount, ...] = ()
    programs: tuple[str, ...] = ()  # folders inside that go first on PATH
    folder: str = ""  # where in the workspace commands and relative paths start
    secrets: tuple[str, ...] = ()  # paths on the host to hide, whatever the policy shows

    @property
    def start(self) -> str:
        return f"{self.at}/{self.folder}" if self.folder else self.at

    def inside(self, path: str) -> str:
        return self.at + path.removeprefix(self.source) if within(path, self.source) else path

    def outside(self, path: str) -> str:
        """The copy may lie within its original, and a path into it is already the host's."""
        if within(path, self.at) and not within(path, self.source):
            return self.source + path.removeprefix(self.at)
        return path

    def moved(self, mounts: Iterable[Mount]) -> list[Mount]:
        """Nothing of the original is left among them."""
        kept = (m for m in mounts if within(m.target, self.source) or not within(m.target, self.at))
        return [self._moved(mount) for mount in kept]

    def _moved(self, mount: Mount) -> Mount:
        source = self.inside(mount.source) if mount.kind == "link" else mount.source
        source = mount.target if mount.kind in GUARDS else source
        return mount._replace(target=self.inside(mount.target), source=source)

    def arranged(self, mounts: Iterable[Mount], home: str) -> list[Mount]:
        arranged = [*self.moved(mounts), *self.extra]
        if self.home and not within(home, self.at):
            taken = {m.target.removeprefix(home) for m in arranged if within(m.target, home)}
            taken |= {f"/{folder}/*" for folder in _STAY_WRITABLE}
            found = system.image_mounts(self.home, taken - {""}, "the task's setup made it")
            arranged += [mount._replace(target=home + mount.target) for mount in found]
        return in_order(arranged)
