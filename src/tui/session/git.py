"""The branch and the number of changes, for the footer.

A workspace's git configuration can name programs to run, so git runs only in a sandbox.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...base.errors import OarlockError
from ...sandbox.api import open_sandbox

_STATUS = (
    *("git", "--no-optional-locks", "--literal-pathspecs"),
    *("-c", "core.fsmonitor=false", "-c", "safe.directory=*"),
    *("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--"),
)
_SECONDS = 10


class Git(NamedTuple):
    branch: str
    changes: int = 0


async def git_status(workspace: str) -> Git | None:
    folders = (Path(workspace), *Path(workspace).parents)
    with suppress(OSError):
        if dot_git := next((f / ".git" for f in folders if (f / ".git").exists()), None):
            return await _from_git(dot_git.parent, workspace) or _from_head(dot_git / "HEAD")
    return None


async def _from_git(top: Path, workspace: str) -> Git | None:
    with suppress(OarlockError):
        async with open_sandbox(top, policy="read-only") as sandbox:
            done = await sandbox.run([*_STATUS, workspace], timeout=_SECONDS)
        if done.exit_code == 0:
            lines = done.stdout.splitlines()
            heads = [line.split(" ", 2)[2] for line in lines if line.startswith("# branch.head ")]
            return Git("".join(heads), sum(not line.startswith("#") for line in lines))
    return None


def _from_head(head: Path) -> Git | None:
    """With no sandbox or no git, the branch is all that can be known."""
    if not head.is_file():
        return None
    with head.open(errors="replace") as file:
        _, is_branch, branch = file.readline(300).strip().partition("ref: refs/heads/")
    return Git(branch if is_branch else "(detached)")
