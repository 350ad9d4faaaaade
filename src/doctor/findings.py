"""This module defines what a check of `oarlock doctor` is given, and what it gives back."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ..base.errors import ConfigError
from ..base.folders import Folders
from ..config.settings import Settings, load_settings
from ..extensions.python.providers import with_extensions

# This says where the cause of a warning or a problem lies.
Fault = Literal["environment", "configuration", "provider", "oarlock"]


class Finding(NamedTuple):
    """A finding is one result of a check. Its fields are the keys of `doctor --json`."""

    status: Literal["ok", "warning", "problem"]  # only a problem makes the exit status 1
    text: str
    fault: Fault | None = None
    fix: str | None = None  # a shell command


class NamedFinding(NamedTuple):
    check: str
    finding: Finding


def ok(text: str) -> Finding:
    return Finding("ok", text)


def warning(fault: Fault, text: object, fix: str) -> Finding:
    return Finding("warning", str(text), fault, fix)


def problem(fault: Fault, text: object, fix: str) -> Finding:
    return Finding("problem", str(text), fault, fix)


class DoctorContext:
    """This is the set-up that is being checked. Its settings are loaded once, for all checks."""

    def __init__(self, folders: Folders, workspace: str) -> None:
        self.folders = folders
        self.workspace = workspace

    @property
    def settings(self) -> Settings | None:
        """Return the settings, or None if they are wrong. One check reports that for all."""
        if isinstance(self.settings_or_error, ConfigError):
            return None
        return self.settings_or_error

    @cached_property
    def settings_or_error(self) -> Settings | ConfigError:
        try:
            settings = load_settings(self.folders, self.workspace)
            return with_extensions(settings, self.workspace, lambda notice: None)
        except ConfigError as error:
            return error


DoctorCheck = Callable[[DoctorContext], Iterable[Finding]]


def shell_command(*words: object) -> str:
    return shlex.join(str(word) for word in words)


def edit_command(path: str | Path, error: object = "") -> str:
    """Return the command that opens `path` in an editor, at the line that `error` names."""
    # An error names a line as "PATH:3" or as "PATH … (at line 3".
    line = re.search(rf"{re.escape(str(path))}(?::| .*\(at line )(\d+)", str(error))
    if line:
        return f"${{EDITOR:-vi}} +{line[1]} {shell_command(path)}"
    return f"${{EDITOR:-vi}} {shell_command(path)}"


def first_line(message: object) -> str:
    return str(message).split("\n")[0]


def unset_variable(error: ConfigError) -> str | None:
    """Return the environment variable that `error` says is missing, if it says so."""
    match = re.search(r"needs the variable (\w+)", str(error))
    if match is None:
        return None
    return match[1]


def is_open_to_others(path: Path) -> bool:
    """Say whether the file exists, and its group or other users have any permission on it."""
    try:
        return bool(path.stat().st_mode & 0o077)
    except OSError:
        return False
