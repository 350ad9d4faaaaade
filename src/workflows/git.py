"""Git on the host, in bare repositories that no agent has had. An agent's work comes as a patch."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import trio

from ..base.errors import OarlockError
from ..base.folders import private_folder
from ..base.proxy import is_loopback
from ..base.text import one_line
from ..sandbox.mounts.git import as_variables
from .forge.http import ApiError

_INHERITED = re.compile(r"PATH|TMPDIR|SSL_CERT_\w+|GIT_SSL_CA\w+|(?i:(https?|all|no)_proxy)")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_ALWAYS = {
    # The user's own configuration could rewrite an address, or lend a credential that may write.
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
    **{f"GIT_{who}_NAME": "Oarlock" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "oarlock@localhost" for who in ("AUTHOR", "COMMITTER")},
}
_SETTINGS = {
    "core.hooksPath": "/dev/null",
    "core.quotePath": "false",
    "gc.auto": "0",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
_SHOWN = ("--stat", "--patch", "--no-renames")
_TURNED_DOWN = re.compile(
    r"^!\t.*\t\[(remote )?rejected\]"  # not [remote failure], which means that it gave no answer
    r"|could not read Username|Authentication failed|returned error: (?!408)[34]|' not found"
    r"|Failed to connect|Could not resolve",
    re.MULTILINE,
)


class GitError(OarlockError):
    kind = "git"

    def __init__(self, command: str, output: str) -> None:
        super().__init__(f"git {command} failed: {one_line(output, 400)}")
        self.output = output


class BareRepository:
    """A bare repository of our own. Each method raises GitError or RemoteError."""

    def __init__(self, path: Path) -> None:
        self.path = path

    async def create(self) -> BareRepository:
        if not (self.path / "HEAD").exists():
            await _git(private_folder(self.path), "init", "-q", "--bare", "--template=")
        return self

    async def fetch(self, url: str, token: str | None, branch: str, shallow: bool = False) -> str:
        """The commit at its head."""
        flags = ("-q", "--no-tags", "--no-write-fetch-head", *["--depth=1"] * shallow)
        ref = f"refs/fetched/{os.urandom(6).hex()}"  # another run may be fetching too
        await self._remote(url, token, "fetch", *flags, "--", url, f"refs/heads/{branch}:{ref}")
        commit = await self._keep(await self.text("rev-parse", ref))
        await self.text("update-ref", "-d", ref)
        return commit

    async def remote_head(self, url: str, token: str | None, branch: str) -> str | None:
        ref = f"refs/heads/{branch}"
        lines = (await self._remote(url, token, "ls-remote", "--", url, ref)).splitlines()
        return next((line.split()[0] for line in lines if line.endswith(f"\t{ref}")), None)

    async def push(self, url: str, token: str, commit: str, branch: str) -> None:
        """Only to a branch that does not exist."""
        ref = f"refs/heads/{branch}"
        flags = ("--porcelain", f"--force-with-lease={ref}:")
        await self._remote(url, token, "push", *flags, "--", url, f"{commit}:{ref}")

    async def commit(self, parent: str | None, patch: bytes, message: str) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            await _git(self.path, "read-tree", parent or "--empty", more=index)
            apply = ("apply", "--cached", "--whitespace=nowarn")
            await _git(self.path, *apply, stdin=patch, more=index)
            tree = (await _git(self.path, "write-tree", more=index)).decode().strip()
        parents, text = ("-p", parent) if parent else (), message.replace("\0", "").encode()
        made = await _git(self.path, "commit-tree", *parents, tree, stdin=text)
        return await self._keep(made.decode().strip())

    async def check_out(self, commit: str, folder: Path, branch: str = "main") -> None:
        """As a repository of its own. Once a sandbox has had `folder`, run no git on it."""
        folder.mkdir(parents=True, exist_ok=True)
        await _git(folder, "init", "-q", "--template=", "-b", branch)
        flags = ("-q", "--no-write-fetch-head", "--update-shallow", "-u")
        await _git(folder, "fetch", *flags, str(self.path), f"{commit}:refs/heads/{branch}")
        await _git(folder, "read-tree", "--reset", "-u", "HEAD")

    async def files(self, commit: str) -> dict[str, int]:
        """Sizes, by path."""
        rows = (row.split("\t", 1) for row in await self._names("ls-tree", "-rlz", commit))
        return {path: int(about.split()[3]) for about, path in rows if " blob " in about}

    async def changed(self, old: str, new: str) -> list[str]:
        return await self._names("diff", "--name-only", "--no-renames", "-z", old, new)

    async def binaries(self, old: str, new: str) -> list[str]:
        """The changed files whose content a diff does not show."""
        rows = await self._names("diff", "--numstat", "--no-renames", "-z", old, new)
        return [row.removeprefix("-\t-\t") for row in rows if row.startswith("-\t-\t")]

    async def files_with(self, commit: str, word: str) -> list[str]:
        with contextlib.suppress(GitError):  # its status is 1 if there is none
            found = await self._names("grep", "-lIiFz", "-e", word, commit)
            return [name.partition(":")[2] for name in found]
        return []

    async def diff(self, old: str, new: str) -> str:
        return await self.text("diff", *_SHOWN, old, new)

    async def history(self, commit: str) -> str:
        """All that a first push publishes, even a file that a later commit removes."""
        return await self.text("log", "--reverse", "--format=commit %H: %s", *_SHOWN, commit)

    async def text(self, *arguments: str) -> str:
        return (await _git(self.path, *arguments)).decode(errors="replace").rstrip("\n")

    async def _names(self, *arguments: str) -> list[str]:
        return os.fsdecode(await _git(self.path, *arguments)).split("\0")[:-1]

    async def _keep(self, commit: str) -> str:
        await self.text("update-ref", f"refs/kept/{commit}", commit)
        return commit

    async def _remote(self, url: str, token: str | None, *arguments: str) -> str:
        settings = {"http.proxy": ""} if is_loopback(url) else {}
        if token:  # in git's environment, which unlike its arguments only the user can read
            login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
            settings[f"http.{url}.extraHeader"] = f"Authorization: Basic {login}"
        try:
            return (await _git(self.path, *arguments, settings=settings)).decode(errors="replace")
        except GitError as error:
            text = f"{error} Check the network, the branch and the token."
            raise ApiError(text, in_doubt=not _TURNED_DOWN.search(error.output)) from None


async def _git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    more: Mapping[str, str] | None = None,
    settings: Mapping[str, str] | None = None,
) -> bytes:
    environment = {name: text for name, text in os.environ.items() if _INHERITED.fullmatch(name)}
    for bundle in filter(None, map(os.environ.get, _CA_VARIABLES)):
        environment.setdefault("GIT_SSL_CAINFO", bundle)
    environment |= _ALWAYS | as_variables({**_SETTINGS, **(settings or {})}) | dict(more or {})
    environment["GIT_CEILING_DIRECTORIES"] = str(folder.absolute().parent)
    try:
        done = await trio.run_process(
            ["git", "-C", folder, *arguments],
            stdin=stdin or subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            env=environment,
        )
    except FileNotFoundError:
        raise OarlockError("`oarlock repo` needs git. Install it.") from None
    if done.returncode:
        raise GitError(arguments[0], (done.stderr + done.stdout).decode(errors="replace"))
    return done.stdout
