"""The commands that put a package into Oarlock's own environment, or take one out."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence

from ...base.errors import OarlockError
from ...base.installation import is_uv_tool, uv_tool_install, uv_tool_requirements, venv_words


def install_words(requirements: Sequence[str]) -> list[str]:
    """For the way that this Oarlock was installed."""
    return uv_tool_words(requirements) if is_uv_tool() else venv_words("install", requirements)


def uninstall_words(name: str) -> list[str]:
    return uv_tool_words((), name) if is_uv_tool() else venv_words("uninstall", [name])


def run(words: Sequence[str], consequence: str) -> None:
    """Its output goes to stderr. Raises OarlockError."""
    try:
        # Not in the current folder, where a project's pip.py or uv.toml would count.
        status = subprocess.run(words, cwd="/", stdout=2, check=False).returncode
    except OSError as error:
        raise OarlockError(f"cannot run {words[0]}: {error.strerror}. {consequence}") from None
    if status:
        raise OarlockError(f"the command failed (exit {status}); see above. {consequence}")


def uv_tool_words(adding: Sequence[str] = (), without: str = "") -> list[str]:
    """`uv tool install` keeps only what it is told, so this repeats all that it was told before."""
    from .declared import name_of

    wanted = uv_tool_requirements()
    for text in adding:
        if text.startswith("oarlock["):  # an extra: from the same place as before
            extra = text.removeprefix("oarlock[").removesuffix("]")
            wanted["oarlock"] = uv_tool_requirements(extra)["oarlock"]
        else:
            wanted[name_of(text) or text] = [text]
    wanted.pop(without, None)
    return uv_tool_install(wanted)
