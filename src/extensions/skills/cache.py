"""The skills' files, copied into one folder that sandboxes get at /skills.

Mounting the originals would show what the policy hides, and would follow a link that an agent
had put in a folder's place.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...base.folders import private_folder
from ...sandbox.paths import Finder
from ...workspace.fs import remove_tree
from .catalog import Skill

_KEEP_SECONDS = 30 * 86_400
_MAX_BYTES, _MAX_FILES = 200_000_000, 20_000  # for one skill


def shelve(
    skills: Sequence[Skill], hidden: Sequence[Finder], cache: Path, notices: list[str]
) -> Path:
    """Blocks. A copy is made only if something has changed. Raises OSError."""
    files: dict[str, tuple[str, int, int]] = {}
    for skill in skills:
        try:
            files |= dict(_files(skill, hidden))
        except OSError as error:
            notices.append(f"The sandbox does not get the files of {skill.folder}: {error}.")
    top = private_folder(cache / "skills").resolve()
    shelf = top / hashlib.sha256(ascii(sorted(files.items())).encode()).hexdigest()[:24]
    if not shelf.is_dir():
        _sweep(top)
        draft = private_folder(top / f"new-{os.urandom(6).hex()}")
        try:
            for name, (path, *_) in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, draft / name, follow_symlinks=False)
            draft.rename(shelf)
        except OSError:
            remove_tree(draft)
            if not shelf.is_dir():  # or another session was faster
                raise
    os.utime(shelf)
    return shelf


def _files(skill: Skill, hidden: Sequence[Finder]) -> Iterator[tuple[str, tuple[str, int, int]]]:
    if os.path.realpath(skill.folder) != skill.folder or not os.path.isdir(skill.folder):
        raise OSError("it has gone, or is on another machine")
    size = number = 0
    for parent, folders, names in os.walk(skill.folder):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        for path in (f"{parent}/{name}" for name in (*folders, *names)):
            facts = os.lstat(path)
            size, number = size + facts.st_size, number + 1
            if size > _MAX_BYTES or number > _MAX_FILES:
                raise OSError(f"it has over {_MAX_FILES:,} files or {_MAX_BYTES:,} bytes")
            is_plain = stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)
            if is_plain and not any(finder.matches(path) for finder in hidden):
                name = skill.name + path.removeprefix(skill.folder)
                yield name, (path, facts.st_size, facts.st_ctime_ns)


def _sweep(top: Path) -> None:
    for old in top.iterdir():
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - _KEEP_SECONDS:
                remove_tree(old)
