"""The system prompt: ours, then the user's instructions, then the project's AGENTS.md files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from ..base.userfile import decode_prose, prose_notice
from ..sandbox.paths import ancestors, within
from ..sandbox.warm import WarmSandbox

_SHORT = (
    "You are a coding agent. Do the user's task by calling a tool. "
    "Paths are relative to the project's folder."
)
_MAX_AGENTS_BYTES = 64_000


def system_prompt(
    sandbox: WarmSandbox, instructions: str, small: bool, terms: Sequence[str]
) -> tuple[str, list[str]]:
    """The prompt, and notices about what was left out of it. Blocks."""
    notices: list[str] = []
    parts = [_SHORT]
    if not small:
        parts = [_ours(), "# Surroundings\n" + "\n".join(_surroundings(sandbox))]
    if terms:
        parts.append("\n".join(["# Finishing", *terms]))
    if instructions.strip():
        parts.append(f"# The user's instructions\n{instructions}")
    for path, text in _agents_files(sandbox, notices):
        parts.append(f"# Instructions from {path}\n{text}")
    return "\n\n".join(part.strip() for part in parts), notices


@cache
def _ours() -> str:
    return Path(__file__).with_name("system_prompt.md").read_text("utf-8")


def _surroundings(sandbox: WarmSandbox) -> Iterator[str]:
    policy = sandbox.plan.policy
    view = sandbox.plan.view
    start = f"in {view.start}" if view.folder else "there"
    yield f"- The workspace is {view.at}, on Linux. Commands and relative paths start {start}."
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
        more = " The user is asked about others." if policy.network.ask else ""
        yield f"- Hosts that you can reach, through the proxy: {hosts}.{more}"
    elif policy.network.mode != "host":
        yield "- There is no network."


def _agents_files(sandbox: WarmSandbox, notices: list[str]) -> Iterator[tuple[str, str]]:
    view = sandbox.plan.view  # what lies above a copy is not its project's
    folders = list(ancestors(view.source)) if view.source == view.at else [view.source]
    root = next((f for f in folders if os.path.lexists(f"{f}/.git")), folders[0])
    for folder in reversed(folders[: folders.index(root) + 1]):
        path = f"{folder}/AGENTS.md"
        if not os.path.isfile(path):
            if os.path.lexists(path):
                notices.append(f"{path} was left out: it is not a file, or its link is broken.")
            continue
        # This is read on the host, so a link in a cloned project could lead to any secret.
        real = os.path.realpath(path)
        near = within(real, folder) or (within(real, root) and real.endswith(".md"))
        if not near or sandbox.plan.judge()(real).access == "hidden":
            notices.append(f"{path} was left out: it leads outside the project, or is hidden.")
            continue
        try:
            with open(real, "rb") as file:
                data = file.read(_MAX_AGENTS_BYTES + 1)
        except OSError as error:
            notices.append(f"{path} was left out: {error.strerror}.")
            continue
        is_whole = len(data) <= _MAX_AGENTS_BYTES
        if not is_whole:
            notices.append(f"Only the first {_MAX_AGENTS_BYTES:,} bytes of {path} are used.")
        notice = prose_notice(data, path)
        if notice:
            notices.append(notice)
        yield view.inside(path), decode_prose(data[:_MAX_AGENTS_BYTES], is_whole=is_whole)
