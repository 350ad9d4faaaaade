"""`oarlock python`: one venv for all sandboxes."""

from pathlib import Path
from typing import Annotated

from ....base.folders import Folders
from ....base.text import count
from ....extensions.install import shared_python
from ...flags import valued
from ...output.console import complain, say, say_json
from ...parsing import Json, new_app

app = new_app("Set up a Python with common libraries for sandboxes.")


@app.callback()
def python() -> None:
    pass  # without it, Typer would make the only subcommand the command


@app.command()
def setup(
    requirements: Annotated[
        str | None, valued("FILE", "Your own list: NAME==VERSION, dependencies included.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make or check the shared venv."""
    pins = shared_python.read_pins(Path(requirements) if requirements else shared_python.PINS)
    venv, is_new = shared_python.set_up(Folders.find(), pins, complain)
    if as_json:
        return say_json({"path": str(venv), "packages": pins, "changed": is_new})
    done = "Installed and checked" if is_new else "Already in place"
    return say(f"{done}: {count(len(pins), 'package')}. Sandboxes have /python, on PATH.")
