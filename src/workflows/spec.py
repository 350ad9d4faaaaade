"""A spec describes a project. `refine` writes it, a person may edit it, and `new` builds it."""

from __future__ import annotations

import re
from pathlib import Path

import tomlkit
from attrs import asdict, frozen

from ..base.tomlfile import TomlFile
from ..base.userfile import Key

FORMAT = 1
NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,59}$"


@frozen
class AcceptanceTest:
    name: str
    run: str  # a shell command


@frozen(kw_only=True)
class Spec:
    """This is the content of a spec file. Its fields are the file's keys."""

    format: int = FORMAT
    name: str
    summary: str
    language: str
    requirements: tuple[str, ...]
    test: str
    setup: str | None = None
    checks: tuple[AcceptanceTest, ...]

    def as_toml(self) -> str:
        values = asdict(self, filter=lambda _, value: value is not None)  # TOML has no null
        document = tomlkit.item(values)
        document["requirements"].multiline(True)
        return tomlkit.dumps(document)


def load_spec(path: Path) -> Spec:
    """Read and check a spec file, or raise ConfigError."""
    file = TomlFile(path)
    file_format = file.data.get("format")
    if isinstance(file_format, int) and file_format != FORMAT:
        raise file.error(("format",), f"this Oarlock reads format {FORMAT}; upgrade it")
    spec = file.structure(Spec)
    if not re.fullmatch(NAME_PATTERN, spec.name):
        raise file.error(("name",), "use up to 60 of a-z, 0-9, - and _")
    if not spec.checks:
        raise file.error(("checks",), "there is none; add [[checks]] with name and run")

    _require_command(file, ("test",), spec.test)
    for index, check in enumerate(spec.checks):
        _require_command(file, ("checks", index, "run"), check.run)
    if spec.setup is not None:
        _require_command(file, ("setup",), spec.setup)
    return spec


def _require_command(file: TomlFile, key: Key, command: str) -> None:
    if not command.strip() or "\0" in command:
        raise file.error(key, "this is not a command; write one")
