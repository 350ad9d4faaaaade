"""This module declares `oarlock notes`, which sets up a workspace for research."""

from ....base.folders import Folders
from ....base.text import count
from ....config.settings import load_layers
from ....extensions.notes import NotesStatus, bundled_skill_names, inspect_notes, set_up_notes
from ...output.console import exit_status_for, print_json, print_line, print_notice, print_table
from ...parsing import AsJson, Workspace, new_app
from ...settings import resolve_workspace, workspace_settings

app = new_app("Set up a folder for research and long-running work.")


@app.command()
def init(workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Create what is missing of the layout, and turn on the bundled skills here."""
    folder = resolve_workspace(workspace)
    created = set_up_notes(load_layers(Folders.find(), None), folder)
    skills = bundled_skill_names()
    if as_json:
        print_json({"workspace": folder, "created": created, "skills": skills})
    else:
        print_line(f"Created {', '.join(created) or 'nothing'} in {folder}.")
        print_line(f"These skills are on here: {', '.join(skills)}.")


@app.command()
def status(workspace: Workspace = None, as_json: AsJson = False) -> int:
    """Report on the layout, the skills and the shared Python. Exit 1: `init` has work to do."""
    notices: list[str] = []
    notes = inspect_notes(workspace_settings(workspace), resolve_workspace(workspace), notices)
    for notice in notices:
        print_notice(notice)
    if as_json:
        print_json(notes._asdict())
    else:
        _print_status(notes)
    return exit_status_for(notes.ready)


def _print_status(notes: NotesStatus) -> None:
    rows = []
    for name, state in notes.parts.items():
        if name in notes.files:
            rows.append((name, count(notes.files[name], "file")))
        else:
            rows.append((name, state))
    rows.append(("skills", ", ".join(notes.skills) or "none"))
    if notes.python:
        rows.append(("python", "set up"))
    else:
        rows.append(("python", "not set up: oarlock python setup"))
    print_table(rows)
    if notes.ready:
        print_line(f"{notes.workspace} is ready.")
    else:
        print_line(f"{notes.workspace} is not ready. Run: oarlock notes init")
