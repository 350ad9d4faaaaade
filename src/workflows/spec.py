"""A spec: what `refine` writes, a person may edit, and `new` builds."""

from __future__ import annotations

import re
from pathlib import Path

import tomlkit
from attrs import asdict, frozen

from ..base.tomlfile import TomlFile

FORMAT = 1
NAME = r"^[a-z0-9][a-z0-9_-]{0,59}$"


@frozen
class AcceptanceTest:
    name: str
    run: str


@frozen(kw_only=True)
class Spec:
    format: int = FORMAT
    name: str
    summary: str
    language: str
    requirements: tuple[str, ...]
    test: str
    setup: str | None = None
    checks: tuple[AcceptanceTest, ...]

    def as_toml(self) -> str:
        document = tomlkit.item(asdict(self, filter=lambda _, value: value is not None))
        document["requirements"].multiline(True)
        return tomlkit.dumps(document)


def load_spec(path: Path) -> Spec:
    """Raises ConfigError."""
    file = TomlFile(path)
    if isinstance(found := file.data.get("format"), int) and found != FORMAT:
        raise file.error(("format",), f"this Oarlock reads format {FORMAT}; upgrade it")
    spec = file.structure(Spec)
    if not re.fullmatch(NAME, spec.name):
        raise file.error(("name",), "use up to 60 of a-z, 0-9, - and _")
    if not spec.checks:
        raise file.error(("checks",), "there is none; add [[checks]] with name and run")
    commands = {("test",): spec.test} | {
        ("checks", index, "run"): check.run for index, check in enumerate(spec.checks)
    }
    if spec.setup is not None:
        commands["setup",] = spec.setup
    for key, command in commands.items():
        if not command.strip() or "\0" in command:
            raise file.error(key, "this is not a command; write one")
    return spec
