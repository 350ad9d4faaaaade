"""`oarlock ext`: extensions that are packages."""

import gc
import importlib
import os
import shlex
from typing import Annotated

from typer import Argument

from ....base.errors import ConfigError, suggest
from ....base.folders import Folders
from ....config import editing
from ....config.extension_sources import GROUP, entry_points, find_sources
from ....config.settings import layered
from ....extensions.install import packages
from ....extensions.install.declared import identity, installed, is_path, name_of, survey
from ...output.console import complain, say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from ...settings import settings_here, workspace_at

app = new_app("Install, list and remove extensions.")


@app.command()
def install(
    package: Annotated[
        str, Argument(metavar="PACKAGE", help="NAME, NAME==VERSION, 'NAME @ URL' or a path.")
    ],
) -> None:
    """Install a package beside Oarlock, and record it in config.toml. It runs as you."""
    gc.enable()
    settings = layered(Folders.find(), None)
    if is_path(package := package.strip()):
        if not os.path.exists(package := os.path.abspath(os.path.expanduser(package))):
            raise ConfigError(f"{package} does not exist. Check the path.")
    elif not name_of(package):
        raise ConfigError(
            "that is not understood. Write NAME, NAME==VERSION, 'NAME @ URL' or a path."
        )
    words = packages.install_words([package])
    say(shlex.join(words))
    packages.run(words, "Nothing was recorded.")
    importlib.invalidate_caches()
    name = identity(package, settings.path)
    same = editing.listing(
        "extensions", lambda text: identity(text, settings.path) == name, package
    )
    editing.change(settings.path, same)
    say(f"Recorded in {settings.path}.")
    if (found := installed(package)) and not found.entry_points.select(group=GROUP):
        complain(f"{found.name} has no {GROUP} entry point, so it adds nothing by itself.")


@app.command()
def remove(package: Annotated[str, Argument(metavar="PACKAGE", help="A name or a path.")]) -> None:
    """Drop a package from config.toml, and show the command that uninstalls it."""
    gc.enable()
    settings = layered(Folders.find(), None)
    name, path = identity(package, os.path.abspath("here")), settings.path
    dropping = editing.listing("extensions", lambda text: identity(text, path) == name)
    is_loaded = name in (name_of(source.origin) for source in entry_points())
    if editing.change(path, dropping):
        say(f"Dropped from {path}.")
    elif os.path.isdir(folder := path.parent / "extensions" / package):
        raise ConfigError(f"{package} is a folder, not a package. Delete {folder}.")
    elif not is_loaded:
        known = [identity(text, path) for text in settings.extensions]
        raise ConfigError(f"{path} does not record {package}; {suggest(name, known)}")
    if name_of(name) and installed(name):
        say("It stays installed" + ", and is loaded," * is_loaded + " until you run:")
        say(shlex.join(packages.uninstall_words(name)))


@app.command("list")
def list_(workspace: Workspace = None, as_json: Json = False) -> int:
    """Compare what is declared with what is installed. Exit 1: something is missing or wrong."""
    gc.enable()
    settings = settings_here(workspace)
    rows = survey(settings, find_sources(settings.folders, workspace_at(workspace)))
    if as_json:
        say_json([row._asdict() for row in rows])
    elif not rows:
        say(f"There is no extension. Install one, or put it in {settings.path.parent}/extensions.")
    else:
        cells = [(row.name, row.state, row.origin, row.detail) for row in rows]
        say_table([("NAME", "STATE", "FROM", ""), *cells])
        for row in filter(lambda row: row.pip, rows):
            say(f"\n{row.name}\n  in a plain venv: {row.pip}\n  under uv tool:   {row.uv_tool}")
    return int(any(row.state not in ("ok", "undeclared") for row in rows))
