"""This module writes the system prompt: ours, the user's instructions, then each AGENTS.md."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from ..base.userfile import decode_prose, prose_notice
from ..sandbox.paths import ancestors, within
from ..sandbox.warm import WarmSandbox

_FOR_SMALL_MODELS = (
    "You are a coding agent. Do the user's task by calling a tool. "
    "Paths are relative to the project's folder."
)
_MAX_AGENTS_BYTES = 64_000


def system_prompt(
    sandbox: WarmSandbox, instructions: str, small: bool, how_to_finish: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the prompt, and notices about what was left out of it. This blocks."""
    if small:
        parts = [_FOR_SMALL_MODELS]
    else:
        parts = [_our_prompt(), "\n".join(["# Surroundings", *_surroundings(sandbox)])]
    if how_to_finish:
        parts.append("\n".join(["# Finishing", *how_to_finish]))
    if instructions.strip():
        parts.append(f"# The user's instructions\n{instructions}")

    notices: list[str] = []
    folders = _project_folders(sandbox)
    for folder in folders:
        path = f"{folder}/AGENTS.md"
        text = _read_agents_file(sandbox, path, folders[0], notices)
        if text is not None:
            parts.append(f"# Instructions from {sandbox.plan.mapping.inside(path)}\n{text}")
    return "\n\n".join(part.strip() for part in parts), notices


@cache
def _our_prompt() -> str:
    return Path(__file__).with_name("system_prompt.md").read_text("utf-8")


def _surroundings(sandbox: WarmSandbox) -> Iterator[str]:
    policy = sandbox.plan.policy
    mapping = sandbox.plan.mapping
    start = f"in {mapping.start}" if mapping.folder else "there"
    yield f"- The workspace is {mapping.at}, on Linux. Commands and relative paths start {start}."
    if policy.protect:
        yield f"- You may not change these paths: {', '.join(policy.protect)}"
    if policy.filesystem.workspace == "read":
        yield "- This run is read-only: investigate and report, and change nothing."
    if not sandbox.backend.isolates:
        yield "- There is no sandbox: commands act on the user's own machine."
        return
    yield "- You are in a sandbox. System folders are read-only, and other files are out of sight."
    if policy.filesystem.git == "read":
        yield "- .git is read-only: status, diff and log work, while add and commit do not."
    if policy.network.mode == "allow-list":
        hosts = ", ".join(policy.network.allow) or "none"
        line = f"- Hosts that you can reach, through the proxy: {hosts}."
        if policy.network.ask:
            line += " The user is asked about others."
        yield line
    elif policy.network.mode != "host":
        yield "- There is no network."


def _project_folders(sandbox: WarmSandbox) -> list[str]:
    """Return the folders from the repository's root down to the workspace."""
    mapping = sandbox.plan.mapping
    if mapping.source != mapping.at:  # what lies above a copy is not its project's
        return [mapping.source]
    folders: list[str] = []
    for folder in ancestors(mapping.source):
        folders.insert(0, folder)
        if os.path.lexists(f"{folder}/.git"):
            return folders
    return [mapping.source]


def _read_agents_file(sandbox: WarmSandbox, path: str, root: str, notices: list[str]) -> str | None:
    if not os.path.isfile(path):
        if os.path.lexists(path):
            notices.append(f"{path} was left out: it is not a file, or its link is broken.")
        return None
    # This is read on the host, so a link in a cloned project could lead to any secret.
    real_path = os.path.realpath(path)
    is_beside = within(real_path, os.path.dirname(path))
    is_project_document = within(real_path, root) and real_path.endswith(".md")
    if (
        not (is_beside or is_project_document)
        or sandbox.plan.access_checker()(real_path).access == "hidden"
    ):
        notices.append(f"{path} was left out: it leads outside the project, or is hidden.")
        return None
    try:
        with open(real_path, "rb") as file:
            data = file.read(_MAX_AGENTS_BYTES + 1)
    except OSError as error:
        notices.append(f"{path} was left out: {error.strerror}.")
        return None

    is_whole = len(data) <= _MAX_AGENTS_BYTES
    if not is_whole:
        notices.append(f"Only the first {_MAX_AGENTS_BYTES:,} bytes of {path} are used.")
    encoding_notice = prose_notice(data, path)
    if encoding_notice:
        notices.append(encoding_notice)
    return decode_prose(data[:_MAX_AGENTS_BYTES], is_whole=is_whole)
