"""`oarlock notes`: a workspace for research and long-running work."""

import os
from pathlib import Path

from ....base.errors import ConfigError, StoreError
from ....base.folders import Folders
from ....base.text import count
from ....config import editing
from ....config.settings import layered
from ....extensions.mounts import python_link
from ....extensions.skills.catalog import BUNDLED, find_skills, is_notes
from ...output.console import complain, say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from ...settings import settings_here, workspace_at

_GUIDE = "AGENTS.md"
_PARTS = (_GUIDE, "areas", "projects", "knowledge", "providers", "scratch")
_FINE = ("present", "missing")

app = new_app("Set up a folder for research and long-running work.")


@app.command()
def init(workspace: Workspace = None, as_json: Json = False) -> None:
    """Create what is missing of the layout, and turn on the bundled skills here."""
    folder, settings = workspace_at(workspace), layered(Folders.find(), None)
    states = _states(folder)
    if faults := [f"{name} is {state}" for name, state in states.items() if state not in _FINE]:
        raise ConfigError(
            f"in {folder}, {' and '.join(faults)}. Move it away; nothing was changed."
        )
    missing = [name for name, state in states.items() if state == "missing"]
    try:
        for name in missing:  # neither call follows a link that has appeared since
            if name == _GUIDE:
                with Path(folder, name).open("xb") as file:
                    file.write((BUNDLED.parent / "notes_guide.md").read_bytes())
            else:
                Path(folder, name).mkdir()
    except OSError as error:
        raise StoreError(
            f"cannot create {error.filename}: {error.strerror}. Mend that, and run this again."
        ) from None
    if not is_notes(settings, folder):
        editing.change(settings.path, editing.listing("notes", lambda path: False, folder))
    skills = sorted(os.listdir(BUNDLED))
    if as_json:
        return say_json({"workspace": folder, "created": missing, "skills": skills})
    say(f"Created {', '.join(missing) or 'nothing'} in {folder}.")
    return say(f"These skills are on here: {', '.join(skills)}.")


@app.command()
def status(workspace: Workspace = None, as_json: Json = False) -> int:
    """Report on the layout, the skills and the shared Python. Exit 1: `init` has work to do."""
    folder, settings = workspace_at(workspace), settings_here(workspace)
    states, is_on, notices = _states(folder), is_notes(settings, folder), list[str]()
    skills = [skill.name for skill in find_skills(settings, folder, notices)]
    for notice in notices:
        complain(notice)
    files = {
        name: sum(len(names) for _, _, names in os.walk(Path(folder, name)))
        for name in _PARTS[1:]
        if states[name] == "present"
    }
    has_python = os.path.exists(python_link(settings.folders) / "bin" / "python")
    is_ready = is_on and all(state == "present" for state in states.values())
    if as_json:
        facts = {"workspace": folder, "ready": is_ready, "parts": states, "files": files}
        say_json(facts | {"skills": skills, "python": has_python})
    else:
        rows = [(n, count(files[n], "file") if n in files else s) for n, s in states.items()]
        rows.append(("skills", ", ".join(skills) or "none"))
        rows.append(("python", "set up" if has_python else "not set up: oarlock python setup"))
        say_table(rows)
        say(f"{folder} is " + ("ready." if is_ready else "not ready. Run: oarlock notes init"))
    return int(not is_ready)


def _states(folder: str) -> dict[str, str]:
    def state(path: Path) -> str:
        if os.path.islink(path):
            return "a symlink"
        if not os.path.lexists(path):
            return "missing"
        if path.name == _GUIDE:
            return "present" if path.is_file() else "not a file"
        return "present" if path.is_dir() else "not a folder"

    return {name: state(Path(folder, name)) for name in _PARTS}
