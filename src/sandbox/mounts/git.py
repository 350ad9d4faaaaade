"""How a repository looks from inside.

The host's git runs what .git tells it to, through config, hooks, or a new `commondir` file
that points at others. So the real .git is never writable as a whole. For `git = "commit"`,
a private folder stands in for it: objects, refs and logs are the real ones, the rest is
read-only, and the few files that git replaces by renaming are copied in and out.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from ..files import Files
from ..paths import ancestors, within
from .mount import Mount

OBEYED = "the host's git obeys what is in .git"
EXCLUDES = "core.excludesfile"
_SHARED = ("objects", "refs", "logs", "reftable", "lfs")
_COPIED = (
    *("HEAD", "index", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE"),
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_AUTOSTASH", "shallow"),
)
_SEQUENCES = ("rebase-merge", "rebase-apply", "sequencer")
_READ_ONLY = (
    *("config", "config.worktree", "hooks", "info", "modules", "worktrees"),
    *("commondir", "gitdir", "packed-refs", *_SEQUENCES),
)
# What git would put there, it would lose with the sandbox: packed refs, and whole repositories.
_BLOCKED = ("packed-refs", "worktrees", "modules")
_VALID_HEAD = re.compile(rb"(ref: refs/\S+|[0-9a-f]{40,64})\n?")
_EMPTY_FILE = str(Path(__file__).resolve().parents[1] / "inside" / "empty")
_SUBMODULE_PATH = re.compile(r"^\s*(?:path|worktree)\s*=\s*(.+?)\s*$", re.MULTILINE)


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.read(1 << 20).replace(b"\0", b"")).strip()
    return ""


def folders(workspace: str) -> list[str]:
    """The workspace's own git folder and, for a linked worktree, the common one after it."""
    dot_git = f"{workspace}/.git"
    if os.path.isdir(dot_git) and not os.path.islink(dot_git):
        return [dot_git]
    if not (pointer := _read(dot_git)).startswith("gitdir: "):
        return []
    own = os.path.realpath(os.path.join(workspace, pointer.removeprefix("gitdir: ")))
    # Anyone can write a pointer. Believe it only if the repository points back, or is above.
    if os.path.realpath(os.path.join(own, _read(f"{own}/gitdir"))) == dot_git:
        common = os.path.dirname(os.path.dirname(own))
        if os.path.basename(os.path.dirname(own)) == "worktrees":
            return [own, common]
    above = (f"{folder}/.git/modules" for folder in ancestors(os.path.dirname(workspace)))
    return [own] if os.path.isdir(own) and any(within(own, path) for path in above) else []


def submodules(workspace: str) -> set[str]:
    """The checkouts that the host's git enters from here. An agent can edit .gitmodules."""
    found = _listed_in(workspace, ".gitmodules")
    waiting = [f"{folder}/modules" for folder in folders(workspace)[:1]]
    while waiting:
        if os.path.exists(f"{(folder := waiting.pop())}/HEAD"):
            found |= _listed_in(folder, "config")
            waiting.append(f"{folder}/modules")
        else:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                waiting += [e.path for e in entries if e.is_dir(follow_symlinks=False)]
    return {path for path in found if path.startswith(f"{workspace}/")}


def _listed_in(folder: str, name: str) -> set[str]:
    paths = _SUBMODULE_PATH.findall(_read(f"{folder}/{name}"))
    return {os.path.realpath(os.path.join(folder, path)) for path in paths}


def commit_mounts(folder: str, size: int, why: str) -> Iterator[Mount]:
    yield Mount("tmpfs", folder, size=size, why=why)
    with contextlib.suppress(OSError):  # git makes it with the first commit; stashes need it
        os.mkdir(f"{folder}/logs")
    names = os.listdir(folder)
    for name in names:
        path = f"{folder}/{name}"
        if name in _SHARED and not os.path.islink(path):
            yield Mount("rw", path, path, why=why)
        elif (name in _READ_ONLY or name.startswith("sharedindex.")) and not os.path.islink(path):
            yield Mount("ro", path, path, why=OBEYED)
    for name in _BLOCKED if "objects" in names else ():
        if name not in names:
            yield Mount("ro", f"{folder}/{name}", _EMPTY_FILE, why=OBEYED)


def commit_settings(environ: Mapping[str, str], home: str) -> dict[str, str]:
    """The user's identity and excludes, and no housekeeping: that needs more than a commit does."""
    settings = {"gc.auto": "0", "maintenance.auto": "false", "core.splitindex": "false"}
    settings[EXCLUDES] = f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/ignore"
    wanted = r"^(user\.(name|email)|core\.excludesfile)$"
    command = ["git", "config", "--global", "--includes", "--type=path", "--get-regexp", wanted]
    with contextlib.suppress(OSError):
        listed = subprocess.run(command, cwd="/", env=environ, capture_output=True, check=False)
        settings |= dict(
            line.partition(" ")[::2] for line in os.fsdecode(listed.stdout).splitlines()
        )
    return settings


def as_variables(settings: dict[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


class GitMirror:
    """Keeps HEAD, the index and their kin the same in the stand-in and the real folder."""

    def __init__(self, folders: list[str], inside: Files) -> None:
        self._inside = inside
        self._own = folders[0]
        self._both_ways = [f"{self._own}/{name}" for name in _COPIED]
        self._both_ways += [f"{common}/shallow" for common in folders[1:]]
        # The main checkout's, or `git prune` would not know what it needs.
        self._inward = [f"{common}/{name}" for common in folders[1:] for name in ("HEAD", "index")]
        self._agreed: dict[str, tuple[object, object]] = {}

    def sync(self, will_retry: bool) -> Iterator[str]:
        """Copy what changed on one side to the other, and say what could not be."""
        for path in (*self._both_ways, *self._inward):
            host, inside = self._stamps(path)
            agreed_host, agreed_inside = self._agreed.get(path, (None, None))
            try:
                if host == agreed_host and inside == agreed_inside:
                    continue
                if (
                    host == agreed_host
                    and path not in self._inward
                    and self._is_sound(path, inside)
                ):
                    self._copy_out(path, inside is not None)
                    self._agreed[path] = self._stamps(path)[0], inside
                else:
                    self._copy_in(path, host is not None)
                    self._agreed[path] = host, self._stamps(path)[1]
                    if inside != agreed_inside:
                        yield f"A change to {path} was dropped in favour of the host's."
            except OSError as error:
                if not will_retry:  # most often, one side's git holds the lock
                    yield f"{path} is not in step with the host's yet: {error.strerror}."

    def unfinished(self) -> Iterator[str]:
        for folder in (f"{self._own}/{name}" for name in _SEQUENCES):
            host, inside = self._stamps(folder)
            if inside and not host:
                text = (
                    "An unfinished rebase or cherry-pick ends with the sandbox: finish or abort it."
                )
                with contextlib.suppress(OSError), self._inside.open(f"{folder}/autostash") as file:
                    stash = file.read(64).decode(errors="replace").strip()
                    text += f" `git stash apply {stash}` brings back the changes that it put aside."
                yield text

    def _stamps(self, path: str) -> tuple[object, object]:
        stamps: list[object] = [None, None]
        for side, look in enumerate((os.stat, self._inside.stat)):
            with contextlib.suppress(OSError):
                status = look(path)
                stamps[side] = (status.st_ino, status.st_ctime_ns, status.st_size)
        return stamps[0], stamps[1]

    def _is_sound(self, path: str, stamp: object) -> bool:
        """Without a proper HEAD, the host's git would not know the repository for one."""
        if not path.endswith("/HEAD"):
            return True
        return stamp is not None and bool(_VALID_HEAD.fullmatch(self._inside.read(path)))

    def _copy_in(self, path: str, exists: bool) -> None:
        if not exists:
            with contextlib.suppress(FileNotFoundError):
                self._inside.delete(path)
            return
        with open(path, "rb") as source, self._inside.entry(path, follow=False) as (parent, name):
            _replace_as_git_does(source, parent, name)

    def _copy_out(self, path: str, exists: bool) -> None:
        if not exists:
            os.unlink(path)
            return
        with self._inside.open(path) as source:
            _replace_as_git_does(source, None, path)


def _replace_as_git_does(source: BinaryIO, parent: int | None, name: str) -> None:
    """Whoever creates NAME.lock may replace NAME."""
    lock = f"{name}.lock"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(lock, flags, 0o666, dir_fd=parent), "wb") as copy:
        try:
            shutil.copyfileobj(source, copy)
            copy.flush()
            # git rereads files that are as new as the index, so a copy must not look newer.
            original = os.fstat(source.fileno())
            os.utime(copy.fileno(), ns=(original.st_atime_ns, original.st_mtime_ns))
            os.replace(lock, name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            os.unlink(lock, dir_fd=parent)
            raise
