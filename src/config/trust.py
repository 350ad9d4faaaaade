"""Whether a project's own settings may take effect.

Trust is for content, not for a folder: whoever can write there, an agent included, voids it by
doing so. The record lies in the state folder, which no sandbox reaches.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import fields

from ..base.errors import ConfigError, StoreError
from ..base.files import write_atomically
from ..base.folders import Folders
from ..base.text import one_line
from ..base.tomlfile import Key, TomlFile
from ..sandbox.paths import within, workspace_key
from ..sandbox.policy.definition import BUILT_IN
from .settings import PROJECT_FOLDER, SKILLS_FOLDER, Settings, named_config

COVERED = (PROJECT_FOLDER, SKILLS_FOLDER)
_MAX_ENTRIES = 10_000
_MAX_READ_BYTES = 4 << 20


class ProjectTrust:
    """What a workspace offers, read once, so that what is used is what was checked.

    Raises ConfigError if there is too much of it.
    """

    def __init__(self, folders: Folders, workspace: str) -> None:
        self.workspace = workspace
        self.digests: dict[str, str] = {}  # by path from the workspace
        self.contents: dict[str, bytes] = {}  # by whole path
        self._seen: set[str] = set()
        for name in _offered(folders, workspace):
            self._add(f"{workspace}/{name}")
        with contextlib.suppress(ConfigError):  # a broken file makes nothing take effect
            if config := self.config():
                for path in _files_named(config, workspace):
                    self._add(path)

    def config(self) -> TomlFile | None:
        """Raises ConfigError."""
        path = Path(self.workspace, PROJECT_FOLDER, "config.toml")
        if str(path) in self.contents:
            return TomlFile(path, self.contents[str(path)])
        if f"{PROJECT_FOLDER}/config.toml" in self.digests:
            raise ConfigError(f"{path} is not a small, readable file. Correct or remove it.")
        return None

    def read(self, path: Path) -> bytes:
        """A file as it was when it was checked. Raises OSError."""
        if str(path) not in self.contents:
            raise OSError(errno.ENOENT, "it is missing, unreadable or over 4 MB", str(path))
        return self.contents[str(path)]

    def changes(self, trusted: dict[str, str]) -> list[str]:
        return sorted({name for name, _ in self.digests.items() ^ trusted.items()})

    def _add(self, top: str) -> None:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            if (name := os.path.relpath(path, self.workspace)) in self.digests and path != top:
                continue
            if len(self.digests) + len(waiting) > _MAX_ENTRIES:
                raise ConfigError(f"{top} has over {_MAX_ENTRIES:,} files. Move some elsewhere.")
            real = os.path.realpath(path)
            try:
                if os.path.isdir(path):
                    digest = "folder"
                    if real not in self._seen:  # links may lead in circles
                        self._seen.add(real)
                        waiting += [f"{path}/{entry}" for entry in sorted(os.listdir(path))]
                else:
                    digest, content = _read(path)
                    if content is not None:
                        self.contents[path] = content
            except OSError as error:
                digest = f"error {error.errno}"
            self.digests[name] = digest if real == path else f"{digest} at {real}"


def _read(path: str) -> tuple[str, bytes | None]:
    """A digest and the content. Raises OSError."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        return "special", None
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        facts = os.fstat(file.fileno())
        if facts.st_size > _MAX_READ_BYTES:  # such as a model; no program can set a ctime
            return f"{facts.st_size} bytes, inode {facts.st_ino}, {facts.st_ctime_ns}", None
        content = file.read(facts.st_size + 1) or b""
    return hashlib.sha256(content).hexdigest(), content


def _offered(folders: Folders, workspace: str) -> list[str]:
    """With home as the workspace, .oarlock may be OARLOCK_HOME, and no project's."""
    own = {os.path.realpath(f) for f in (*folders, os.path.expanduser(f"~/{SKILLS_FOLDER}"))}
    paths = {name: f"{workspace}/{name}" for name in COVERED}
    return [n for n, p in paths.items() if os.path.lexists(p) and os.path.realpath(p) not in own]


def values(data: Any, key: Key = ()) -> Iterator[tuple[Key, str]]:
    """Each string in a TOML file."""
    if isinstance(data, str):
        yield key, data
    elif isinstance(data, dict | list):
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from values(value, (*key, name))


def is_secret(key: Key) -> bool:
    return key[-1:] == ("api_key",) or key[-2:-1] == ("headers",)


def _files_named(config: TomlFile, workspace: str) -> Iterator[str]:
    for key, value in values(config.data):
        if "\0" in value:
            continue
        if key == ("local", "gguf") or (key == ("policy",) and value not in BUILT_IN):
            yield str(config.beside(value))
        elif (is_secret(key) or key[-2:-1] == ("env",)) and value.startswith("!"):
            with contextlib.suppress(ValueError):  # it runs on the host: cover its scripts
                yield from _scripts(shlex.split(value[1:]), config, workspace)
        elif key[0] == "mcp" and key[2:3] == ("command",):
            yield from _scripts([os.path.expanduser(value)], config, workspace)


def _scripts(words: list[str], config: TomlFile, workspace: str) -> Iterator[str]:
    for path in (str(config.path.parent / word) for word in words):
        ends = (os.path.normpath(path), os.path.realpath(path))
        if os.path.isfile(path) and any(within(end, workspace) for end in ends):
            yield path


def is_trusted(folders: Folders, workspace: str) -> bool:
    """Whether .oarlock/, .agents/skills/ and the files that they name are as they were trusted."""
    return trusted_project(folders, workspace) is not None


def trusted_project(folders: Folders, workspace: str) -> ProjectTrust | None:
    workspace = os.path.realpath(workspace)
    if (trusted := recorded(folders, workspace)) is not None:
        with contextlib.suppress(ConfigError):
            if not (project := ProjectTrust(folders, workspace)).changes(trusted):
                return project
    return None


def recorded(folders: Folders, workspace: str) -> dict[str, str] | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(_record_path(folders, workspace).read_bytes())
        if record["workspace"] == workspace:
            return {name: str(digest) for name, digest in dict(record["files"]).items()}
    return None


def grant(folders: Folders, project: ProjectTrust) -> None:
    record = {"workspace": project.workspace, "files": project.digests}
    write_atomically(_record_path(folders, project.workspace), json.dumps(record).encode())


def revoke(folders: Folders, workspace: str) -> None:
    try:
        (path := _record_path(folders, workspace)).unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"cannot remove {path}: {error.strerror}. Check its owner.") from None


def _record_path(folders: Folders, workspace: str) -> Path:
    return folders.state / "trust" / f"{workspace_key(workspace)}.json"


def project_layer(
    folders: Folders, workspace: str
) -> tuple[TomlFile | None, dict[str, bytes], tuple[str, ...]]:
    """A trusted project's config.toml and files, or else a notice of what is ignored."""
    workspace, why = os.path.realpath(workspace), "This project is not trusted"
    if PROJECT_FOLDER not in _offered(folders, workspace):
        return None, {}, ()
    if (trusted := recorded(folders, workspace)) is not None:
        try:
            project = ProjectTrust(folders, workspace)
        except ConfigError:
            changes = [PROJECT_FOLDER]
        else:
            if not (changes := project.changes(trusted)):
                return project.config(), project.contents, ()
        why = f"This project changed since it was trusted ({_some(changes)})"
    if not (ignored := _ignored(Path(workspace, PROJECT_FOLDER))):
        return None, {}, ()
    remedy = f"Read it, then run: {trust_command(workspace)}"
    return None, {}, (f"{why}, so these are ignored: {_some(ignored, 10)}.\n{remedy}",)


def trust_command(workspace: str) -> str:
    with contextlib.suppress(OSError):
        if os.getcwd() == workspace:
            return "oarlock trust"
    return f"oarlock trust -C {shlex.quote(workspace)}"


def _ignored(folder: Path) -> list[str]:
    """The keys of its config.toml, and its other files. No fault in them may stop a run."""
    config, names, keys = folder / "config.toml", [], []
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder))
    if (named := named_config()) and os.path.realpath(named) == os.path.realpath(config):
        # The user chose that file, so it and those that it names do count.
        return [f"{folder.name}/{name}" for name in names if os.path.isdir(folder / name)]
    with contextlib.suppress(OSError, ConfigError):
        if (content := _read(str(config))[1]) is not None:
            data = TomlFile(config, content).data
            keys = [field.name for field in fields(Settings) if field.name in data]
    return keys + [f"{folder.name}/{name}" for name in names if name != config.name or not keys]


def _some(names: list[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(one_line(name, 60) for name in names[:most]) + more
