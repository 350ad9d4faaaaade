"""This module declares `oarlock ext`, which manages the extensions that are packages."""

import shlex
from collections.abc import Sequence
from typing import Annotated

from ....base.folders import Folders
from ....config.extension_sources import ENTRY_POINT_GROUP, find_sources
from ....config.settings import load_layers
from ....extensions.install import packages
from ....extensions.install.declared import RequirementStatus, requirement_statuses
from ....extensions.install.recording import forget_package, parse_requirement, record_package
from ....extensions.install.requirements import installed_package
from ...output.console import exit_status_for, print_json, print_line, print_notice, print_table
from ...parsing import AsJson, Workspace, argument, new_app
from ...settings import resolve_workspace, workspace_settings

app = new_app("Install, list and remove extensions.")


@app.command()
def install(
    package: Annotated[str, argument("PACKAGE", "NAME, NAME==VERSION, 'NAME @ URL' or a path.")],
) -> None:
    """Install a package beside Oarlock, and record it in config.toml. It runs as you."""
    settings = load_layers(Folders.find(), None)
    requirement = parse_requirement(package)
    command = packages.install_command([requirement])
    print_line(shlex.join(command))
    packages.run_installer(command, "Nothing was recorded.")
    record_package(settings, requirement)
    print_line(f"Recorded in {settings.path}.")
    found = installed_package(requirement)
    if found and not found.entry_points.select(group=ENTRY_POINT_GROUP):
        print_notice(
            f"{found.name} has no {ENTRY_POINT_GROUP} entry point, so it adds nothing by itself."
        )


@app.command()
def remove(package: Annotated[str, argument("PACKAGE", "A name or a path.")]) -> None:
    """Drop a package from config.toml, and show the command that uninstalls it."""
    settings = load_layers(Folders.find(), None)
    removal = forget_package(settings, package)
    if removal.was_recorded:
        print_line(f"Dropped from {settings.path}.")
    if not removal.is_installed:
        return
    if removal.is_loaded:
        print_line("It stays installed, and is loaded, until you run:")
    else:
        print_line("It stays installed until you run:")
    print_line(shlex.join(packages.uninstall_command(removal.name)))


@app.command("list")
def list_(workspace: Workspace = None, as_json: AsJson = False) -> int:
    """Compare what is declared with what is installed. Exit 1: something is missing or wrong."""
    settings = workspace_settings(workspace)
    sources = find_sources(settings.folders, resolve_workspace(workspace))
    statuses = requirement_statuses(settings, sources)
    if as_json:
        print_json([status._asdict() for status in statuses])
    elif statuses:
        _print_statuses(statuses)
    else:
        folder = settings.path.parent / "extensions"
        print_line(f"There is no extension. Install one, or put it in {folder}.")
    return exit_status_for(all(status.state in ("ok", "undeclared") for status in statuses))


def _print_statuses(statuses: Sequence[RequirementStatus]) -> None:
    rows = [(status.name, status.state, status.origin, status.detail) for status in statuses]
    print_table([("NAME", "STATE", "FROM", ""), *rows])
    for status in statuses:
        if status.pip:
            print_line(f"\n{status.name}")
            print_line(f"  in a plain venv: {status.pip}")
            print_line(f"  under uv tool:   {status.uv_tool}")
