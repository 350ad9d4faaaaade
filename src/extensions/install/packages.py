"""This module has the commands that put a package into Oarlock's environment, or take one out."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence

from ...base.errors import OarlockError
from ...base.installation import is_uv_tool, uv_tool_install, uv_tool_requirements, venv_words
from .requirements import package_name

_STDERR = 2


def install_command(requirements: Sequence[str]) -> list[str]:
    """Return the command that installs them, for the way that this Oarlock was installed."""
    if is_uv_tool():
        return uv_tool_command(requirements)
    return venv_words("install", requirements)


def uninstall_command(name: str) -> list[str]:
    if is_uv_tool():
        return uv_tool_command(without=name)
    return venv_words("uninstall", [name])


def uv_tool_command(adding: Sequence[str] = (), without: str = "") -> list[str]:
    """Return a `uv tool install` that names every package to keep, since uv drops all others."""
    wanted = uv_tool_requirements()
    for requirement in adding:
        if requirement.startswith("oarlock["):  # an extra comes from where Oarlock came from
            extra = requirement.removeprefix("oarlock[").removesuffix("]")
            wanted["oarlock"] = uv_tool_requirements(extra)["oarlock"]
        else:
            wanted[package_name(requirement) or requirement] = [requirement]
    wanted.pop(without, None)
    return uv_tool_install(wanted)


def run_installer(command: Sequence[str], consequence: str) -> None:
    """Run an installer, with its output on stderr.

    If it fails, this raises an OarlockError whose text ends with `consequence`.
    """
    try:
        # In the current folder, a project's pip.py or uv.toml would take effect.
        status = subprocess.run(command, cwd="/", stdout=_STDERR, check=False).returncode
    except OSError as error:
        raise OarlockError(f"cannot run {command[0]}: {error.strerror}. {consequence}") from None
    if status:
        raise OarlockError(f"the command failed (exit {status}); see above. {consequence}")
