"""What a check of `oarlock doctor` is given, and what it gives back."""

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

Fault = Literal["environment", "configuration", "provider", "oarlock"]


class Finding(NamedTuple):
    status: Literal["ok", "warning", "problem"]  # only a problem makes the exit status 1
    text: str
    fault: Fault | None = None
    fix: str | None = None  # a shell command


def ok(text: str) -> Finding:
    return Finding("ok", text)


def warning(fault: Fault, text: object, fix: str) -> Finding:
    return Finding("warning", str(text), fault, fix)


def problem(fault: Fault, text: object, fix: str) -> Finding:
    return Finding("problem", str(text), fault, fix)


class DoctorContext:
    """What is being checked."""

    def __init__(self, folders: Folders, workspace: str) -> None:
        self.folders = folders
        self.workspace = workspace
        self.settings_error: ConfigError | None = None

    @cached_property
    def settings(self) -> Settings | None:
        """None if they are wrong, which one check reports for all."""
        try:
            settings = load_settings(self.folders, self.workspace)
            return with_extensions(settings, self.workspace, lambda notice: None)
        except ConfigError as error:
            self.settings_error = error
            return None


Check = Callable[[DoctorContext], Iterable[Finding]]


def command(*words: object) -> str:
    return shlex.join(map(str, words))


def edit(path: str | Path, about: object = "") -> str:
    """The command that opens `path`, at the line that the message `about` names."""
    line = re.search(rf"{re.escape(str(path))}(?::| .*\(at line )(\d+)", str(about))
    return f"${{EDITOR:-vi}} {f'+{line[1]} ' if line else ''}{command(path)}"
