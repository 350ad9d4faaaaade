"""This module declares `oarlock python`, which makes one venv that all sandboxes share."""

from pathlib import Path
from typing import Annotated

from ....base.folders import Folders
from ....base.text import count
from ....extensions.install import shared_python
from ...output.console import print_json, print_line, print_notice
from ...parsing import AsJson, new_app, option

app = new_app("Set up a Python with common libraries for sandboxes.")


@app.callback()
def python() -> None:
    pass  # without a callback, Typer would make the only subcommand the command itself


@app.command()
def setup(
    requirements: Annotated[
        str | None, option("FILE", "Your own list: NAME==VERSION, dependencies included.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make or check the shared venv."""
    pins = shared_python.read_pins(Path(requirements or shared_python.PINS))
    venv, is_new = shared_python.set_up(Folders.find(), pins, print_notice)
    if as_json:
        print_json({"path": str(venv), "packages": pins, "changed": is_new})
        return
    outcome = "Installed and checked" if is_new else "Already in place"
    print_line(f"{outcome}: {count(len(pins), 'package')}. Sandboxes have /python, on PATH.")
