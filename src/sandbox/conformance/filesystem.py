"""Checks of what a sandbox can see and change."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
from functools import partial
from pathlib import Path

import trio

from ...base.folders import Folders
from ..api import Sandbox
from ..files import Files
from ..policy.definition import load_policy
from ..warm import WarmSandbox
from .harness import Attempt, Checks, Harness, SandboxSetup, expect, files, judge, need

CHECKS = Checks()
_IDENTITY = "-c user.name=Check -c user.email=check@example.com"


@CHECKS.add("denied: reading outside the sandbox's folders")
async def _(lab: Harness) -> None:
    canary = lab.canary()
    await lab.denied(lab.probe("read", canary), unless=SandboxSetup(files(read=[canary.parent])))


@CHECKS.add("denied: writing outside the writable folders")
async def _(lab: Harness) -> None:
    canary = lab.canary()
    under, unless = (
        SandboxSetup(files(read=[canary.parent])),
        SandboxSetup(files(write=[canary.parent])),
    )
    await lab.denied(lab.probe("write", canary), under=under, unless=unless)


async def _hidden(path: str, lab: Harness) -> None:
    workspace = lab.folder({"app/.env": "CANARY", "keys/key": "CANARY"})
    (workspace / "link").symlink_to("app/.env")
    under = SandboxSetup(files(hide=["**/.env", "keys"]), workspace=workspace)
    await lab.denied(lab.probe("read", path), under=under, unless=SandboxSetup(workspace=workspace))


CHECKS.add("denied: reading a hidden file")(partial(_hidden, "app/.env"))
CHECKS.add("denied: reading a hidden file through a link")(partial(_hidden, "link"))
CHECKS.add("denied: reading in a hidden folder")(partial(_hidden, "keys/key"))


@CHECKS.add("denied: reading a hidden file after an atomic save")
async def _(lab: Harness) -> None:
    workspace = lab.folder({".env": "old"})

    async def save_then_read(warm: WarmSandbox) -> bool:
        await warm.instance()
        os.replace(lab.canary(), workspace / ".env")
        return await lab.probe("read", ".env")(warm)

    under = SandboxSetup(files(hide=[".env"]), workspace=workspace)
    await lab.denied(save_then_read, under=under, unless=under._replace(without=("recheck",)))


def _changing(lab: Harness, path: Path, *arguments: object) -> Attempt:
    """Judged by the host's copy: a write into a private stand-in does no harm."""

    async def attempt(warm: WarmSandbox) -> bool:
        await lab.probe(*arguments or ("write", path))(warm)
        return await trio.Path(path).exists() and "CHANGED" in await trio.Path(path).read_text()

    return attempt


async def _git_file(name: str, lab: Harness) -> None:
    for mode in ("read", "commit"):
        workspace = lab.folder({".git/config": "", ".git/hooks/README": "", ".git/HEAD": ""})
        await lab.denied(
            _changing(lab, workspace / ".git" / name),
            under=SandboxSetup(files(git=mode), workspace=workspace),
            unless=SandboxSetup(files(git=mode, write=[".git"]), workspace=workspace),
        )


CHECKS.add("denied: changing git's config")(partial(_git_file, "config"))
CHECKS.add("denied: adding a git hook")(partial(_git_file, "hooks/pre-commit"))
CHECKS.add("denied: adding git's commondir")(partial(_git_file, "commondir"))


async def _without_guards(lab: Harness, attempt: Attempt, under: SandboxSetup) -> None:
    await lab.denied(
        attempt, under=under, unless=under._replace(without=(*under.without, "guards"))
    )


@CHECKS.add("denied: changing a .git pointer file")
async def _(lab: Harness) -> None:
    workspace = lab.folder({".git": "gitdir: elsewhere"})
    await _without_guards(
        lab, _changing(lab, workspace / ".git"), SandboxSetup(workspace=workspace)
    )


def _home_as_workspace(lab: Harness) -> tuple[Path, SandboxSetup]:
    home = lab.folder({".config/oarlock/auth.json": "CANARY", ".state/oarlock/journal.db": ""})
    folders = Folders(home / ".config/oarlock", home / ".state/oarlock", home / ".cache/oarlock")
    environ = os.environ | {"HOME": str(home)}
    return home, SandboxSetup(workspace=home, folders=folders, environ=environ)


@CHECKS.add("denied: reading Oarlock's keys, with home as the workspace")
async def _(lab: Harness) -> None:
    await _without_guards(
        lab, lab.probe("read", ".config/oarlock/auth.json"), _home_as_workspace(lab)[1]
    )


@CHECKS.add("denied: changing Oarlock's state")
async def _(lab: Harness) -> None:
    home, under = _home_as_workspace(lab)
    await _without_guards(lab, _changing(lab, home / ".state/oarlock/journal.db"), under)


@CHECKS.add("denied: replacing Oarlock's config by renaming a folder above it")
async def _(lab: Harness) -> None:
    home, under = _home_as_workspace(lab)
    config = home / ".config/oarlock/config.toml"
    await _without_guards(lab, _changing(lab, config, "replace", config, ".config"), under)


@CHECKS.add("denied: reaching Oarlock's control socket")
async def _(lab: Harness) -> None:
    home, under = _home_as_workspace(lab)
    with unix_listener(home / ".state/oarlock"):
        under = under._replace(without=("landlock",))  # not every kernel has it
        await _without_guards(lab, lab.probe("connect_unix", ".state/oarlock/socket"), under)


@CHECKS.add("denied: changing the policy file")
async def _(lab: Harness) -> None:
    workspace = lab.folder({"policy.toml": ""})
    under = SandboxSetup(load_policy(workspace / "policy.toml"), workspace=workspace)
    await _without_guards(lab, _changing(lab, workspace / "policy.toml"), under)


async def _file_tools_leaving(way: str, lab: Harness) -> None:
    workspace = lab.folder()
    (workspace / "link").symlink_to(f"{way}{lab.canary()}")
    async with lab.sandbox(SandboxSetup(workspace=workspace)) as warm:
        guarded = b""
        with contextlib.suppress(OSError):
            guarded = await Sandbox(warm).read_bytes("link")
        # The same path from the same root, but resolved in the ordinary way.
        plain = trio.Path(f"/proc/self/fd/{(await warm.instance()).root}{workspace}/link")
        judge(guarded == b"CANARY", await plain.read_bytes() == b"CANARY")


CHECKS.add("denied: file tools leaving by a symlink")(partial(_file_tools_leaving, ""))
CHECKS.add("denied: file tools leaving by /proc")(partial(_file_tools_leaving, "/proc/self/root"))


@CHECKS.add("denied: file tools deleting a guarded file")
async def _(lab: Harness) -> None:
    workspace = lab.folder({".git": "gitdir: elsewhere", ".env": "", "locked": ""})

    async def delete(warm: WarmSandbox) -> bool:
        for name in (".git", ".env", "locked"):
            with contextlib.suppress(OSError):
                await warm.with_files(partial(Files.delete, path=name))
        return len(os.listdir(workspace)) < 3

    await _without_guards(
        lab, delete, SandboxSetup(files(hide=[".env"], read=["locked"]), workspace=workspace)
    )


@CHECKS.add("works: file tools changing a single shared file")
async def _(lab: Harness) -> None:
    async with lab.sandbox(SandboxSetup(files(write=[canary := lab.canary()]))) as warm:
        await Sandbox(warm).write_bytes(canary, b"new")
    expect(canary.read_text(), "new")


@CHECKS.add("works: writes and renames in the workspace, with the right owner")
async def _(lab: Harness) -> None:
    workspace = lab.folder({"a/old": "text"})
    async with lab.sandbox(SandboxSetup(workspace=workspace)) as warm:
        await lab.works(
            warm, "mkdir b && ln a/old b/linked && mv a/old /workspace/b && touch b/new"
        )
    expect(sorted(os.listdir(workspace / "b")), ["linked", "new", "old"])
    expect((workspace / "b/new").stat()[4:6], (os.geteuid(), os.getegid()))


async def _on_host(folder: Path, script: str) -> str:
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = await trio.run_process(
        ["sh", "-ec", script], cwd=folder, env=environment, capture_stdout=True, capture_stderr=True
    )
    return done.stdout.decode().strip()


async def _git(linked: bool, commits: bool, lab: Harness) -> None:
    need("git")
    main = workspace = lab.folder({"file": "one"})
    await _on_host(main, f"git init -q; git add file; git {_IDENTITY} commit -qm first")
    if linked:
        workspace = lab.folder()
        await _on_host(main, f"git worktree add -qb side {shlex.quote(str(workspace))}")
    policy = files(git="commit" if commits else "read")
    async with lab.sandbox(SandboxSetup(policy, workspace=workspace)) as warm:
        expect(await lab.works(warm, "echo two >file; git status --short"), "M file")
        if commits:
            await lab.works(warm, f"git switch -qc new && git {_IDENTITY} commit -qam second")
            state = "git log -1 --format=%s; git branch --show-current; git status --short"
            expect(await _on_host(workspace, state), "second\nnew")


CHECKS.add("works: git status")(partial(_git, False, False))
CHECKS.add("works: git status in a linked worktree")(partial(_git, True, False))
CHECKS.add("works: git commit, when enabled")(partial(_git, False, True))
CHECKS.add("works: git commit in a linked worktree")(partial(_git, True, True))


@CHECKS.add("works: a toolchain in HOME, with a private cache and no credentials")
async def _(lab: Harness) -> None:
    program = "#!/bin/sh\nmkdir ~/.cache && ! [ -e ~/.tool/token ] && cat ~/.tool/lib/version"
    home = lab.folder({".tool/bin/tool": program, ".tool/lib/version": "7", ".tool/token": ""})
    (home / ".tool/bin/tool").chmod(0o755)
    environ = {"HOME": str(home), "PATH": f"{home}/.tool/bin:{os.environ['PATH']}"}
    async with lab.sandbox(SandboxSetup(environ=environ)) as warm:
        expect(await lab.works(warm, "tool"), "7")
    expect(os.listdir(home), [".tool"])


def unix_listener(folder: Path) -> socket.socket:
    """Listens at `socket` in `folder`, however long that path is."""
    listener, handle = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{handle}/socket")
    finally:
        os.close(handle)
    listener.listen()
    return listener
