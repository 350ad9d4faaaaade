"""This extension adds a tool, two commands, a shortcut, a prompt section and a hook.

Try it with: oarlock -e examples/extensions/todos
"""

import os
from pathlib import Path
from typing import Annotated

from oarlock import ExtensionAPI, ToolUse

MAX_FILE_BYTES = 1_000_000


def count_in(workspace: str, marker: str) -> int:
    """Count how often `marker` and a colon appear, leaving out hidden and large files."""
    total = 0
    for parent, folders, names in os.walk(workspace):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            path = Path(parent, name)
            # This runs on the host, where a link could lead to any file of yours.
            if name.startswith(".") or path.is_symlink() or not path.is_file():
                continue
            if path.stat().st_size < MAX_FILE_BYTES:
                total += path.read_bytes().count(f"{marker}:".encode())
    return total


def setup(api: ExtensionAPI) -> None:
    @api.tool(read_only=True)
    def count_todos(marker: Annotated[str, "such as FIXME"] = "TODO") -> int:
        """Count the TODO comments in the workspace."""
        return count_in(api.session.workspace, marker)

    @api.command
    def open_todos(text: str) -> str:
        """Count the TODO comments"""
        return f"{count_in(api.session.workspace, text or 'TODO')} open"

    @api.command(prompt=True)
    def next_todo(text: str) -> str:
        """Have the agent deal with one TODO comment"""
        return f"Pick one TODO comment in {text or 'the workspace'}, do it, and remove it."

    @api.before_tool
    def refuse_bulk_deletion(use: ToolUse) -> str | None:
        if use.name == "execute" and "rm -rf" in use.arguments["command"]:
            return "delete files one by one, so that no open TODO goes unseen"
        return None

    api.shortcut("f5", "/open-todos")
    api.prompt_section("TODO comments", "Leave no more TODO comments than you found.")
