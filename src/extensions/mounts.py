"""What a sandbox is given beyond its policy: the skills' files and the shared Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ..base.folders import Folders
from ..sandbox.mounts.mapping import WorkspaceMapping
from ..sandbox.mounts.mount import Mount
from ..sandbox.mounts.system import SYSTEM_FOLDERS
from ..sandbox.paths import within_any
from ..sandbox.policy.definition import Policy

SKILLS = "/skills"
PYTHON = "/python"
_WHY = "Oarlock adds it for every session"


def python_link(folders: Folders) -> Path:
    """It leads to a venv that is complete and checked, or does not exist."""
    return folders.state / "python" / "current"


class ExtraMounts(NamedTuple):
    isolates: bool
    python: str = ""  # on the host
    base: tuple[str, ...] = ()  # what it needs of the Python that it was made from
    skills: str = ""

    @classmethod
    def find(cls, folders: Folders, policy: Policy, isolates: bool) -> ExtraMounts:
        link = python_link(folders)
        # An image has libraries of its own, with which the host's Python may not start.
        if policy.filesystem.root or not os.path.exists(link / "bin" / "python"):
            return cls(isolates)
        program = Path(os.path.realpath(link / "bin" / "python"))
        # Not all of its prefix, which may be ~/.local.
        needed = (program, *(program.parents[1] / name for name in ("lib", "lib64")))
        base = [str(p) for p in needed if p.exists() and not within_any(str(p), SYSTEM_FOLDERS)]
        return cls(isolates, os.path.realpath(link), tuple(base))

    @property
    def sections(self) -> list[str]:
        at = PYTHON if self.isolates else self.python
        text = f"# Python\n{at}/bin/python is read-only, with the libraries in {at}/pins.json."
        return [text] if self.python else []

    @property
    def skills_at(self) -> str:
        return SKILLS if self.isolates else self.skills

    @property
    def shown(self) -> list[str]:
        """With no sandbox, what the file tools may read all the same."""
        return [] if self.isolates else [path for path in (self.skills, self.python) if path]

    def furnished(self, view: WorkspaceMapping) -> WorkspaceMapping:
        """`view` may have been furnished before."""
        extra = [mount for mount in view.extra if mount.why != _WHY]
        base = [(path, path) for path in self.base if not within_any(path, (view.source, view.at))]
        for at, source in ((SKILLS, self.skills), (PYTHON, self.python), *base):
            if source and self.isolates and not within_any(view.at, [at]):
                extra.append(Mount("ro", at, source, why=_WHY))
        programs = list(view.programs)
        if self.python:  # an environment that the user has activated is the one that they mean
            active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
            programs += [f"{active}/bin"] if active else []
            programs.append(f"{PYTHON if self.isolates else self.python}/bin")
        return view._replace(extra=tuple(extra), programs=tuple(dict.fromkeys(programs)))
