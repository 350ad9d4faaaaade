"""`oarlock trust`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from ....base.errors import ConfigError
from ....base.folders import Folders
from ....base.text import count, visible
from ....config import keys
from ....config import trust as record
from ....config.settings import layered
from ...output.console import say, say_json, say_table
from ...parsing import Json, Workspace, new_app
from ...settings import workspace_at

_MOST_FILES_SHOWN = 20

app = new_app()


@app.command()
def trust(
    workspace: Workspace = None,
    check: Annotated[
        bool, Option("--check", help="Only show it. Exit 0 if it is trusted, else 1.")
    ] = False,
    revoke: Annotated[bool, Option("--revoke", help="Stop trusting it.")] = False,
    as_json: Json = False,
) -> int:
    """Let this project's .oarlock folder take effect, until something in it changes.

    It can then choose where your code and keys are sent, and run commands outside the sandbox.
    """
    if check and revoke:
        raise ConfigError("--check and --revoke contradict each other. Keep one.")
    folders, folder = Folders.find(), workspace_at(workspace)
    if revoke:
        record.revoke(folders, folder)
        facts = {"workspace": folder, "trusted": False}
        say_json(facts) if as_json else say(f"{folder} is not trusted.")
        return 0
    project, before = record.ProjectTrust(folders, folder), record.recorded(folders, folder)
    changed = [] if before is None else project.changes(before)
    trusted = before is not None and not changed
    if not check:
        if not project.digests:
            raise ConfigError(
                f"{folder} has no {' or '.join(record.COVERED)}, so there is nothing to trust."
            )
        layered(folders, project.config())  # a wrong file would stop every run here
        record.grant(folders, project)
        trusted = True
    files = sorted(name for name, digest in project.digests.items() if digest != "folder")
    settings = dict(_settings(project))
    if as_json:
        facts = {"workspace": folder, "trusted": trusted, "files": files, "changed": changed}
        say_json(facts | {"settings": settings})
    else:
        _show(files, changed, settings)
        say(f"{folder} is {'trusted, until one of these changes' if trusted else 'not trusted'}.")
    return 0 if trusted else 1


def _settings(project: record.ProjectTrust) -> Iterator[tuple[str, str]]:
    config = project.config()
    for key, value in record.values(config.data if config else {}):
        if record.is_secret(key) and keys.is_literal(value):
            value = "(written in the file, where the agent can read it)"
        elif key[-1] == "base_url":
            value = keys.without_secrets(value)
        yield ".".join(map(str, key)), value


def _show(files: list[str], changed: list[str], settings: dict[str, str]) -> None:
    names = sorted({*files, *changed}, key=lambda name: (name not in changed, name))
    for name in names[:_MOST_FILES_SHOWN]:
        say(_plain(name) + "  (changed)" * (name in changed))
    if rest := names[_MOST_FILES_SHOWN:]:
        say(f"and {count(len(rest), 'other file')}")
    say_table([("", _plain(key), _plain(value)) for key, value in settings.items()])


def _plain(text: str) -> str:
    """All of it, on one line: a project must not hide a command, or forge a row."""
    return visible(text).replace("\n", "\\n")
