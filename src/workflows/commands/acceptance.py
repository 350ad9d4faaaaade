"""This module lists and runs a project's acceptance commands, for `oarlock repo check`."""

from __future__ import annotations

from typing import Any

from ...base.errors import ConfigError
from ..context import RepoContext
from ..settings import RepoProject


def list_acceptance(context: RepoContext, repo: str | None, folder: str) -> list[dict[str, Any]]:
    """Return the commands without results. There are none if no project is named or found."""
    try:
        project = context.settings.project(repo, folder)
    except ConfigError:
        if repo:
            raise
        return []
    not_run = {"passed": None, "exit_code": None, "output": None}
    return [{"repo": project.name, "command": command, **not_run} for command in project.commands]


async def run_acceptance(context: RepoContext, project: RepoProject) -> list[dict[str, Any]]:
    """Run the commands on a copy of the project's folder, or else of its default branch."""
    from ..testgate import run_on_commit, run_on_folder

    if not project.commands:
        raise ConfigError(f"{project.name} has no command. Add test to {context.settings.path}.")
    with context.recorded_run(f"check {project.name}") as run:
        if project.folder:
            results = await run_on_folder(run, project, project.folder)
        else:
            site = context.settings.site(project.forge)
            async with context.open_reader(site) as forge:
                repository = await forge.repository(project.name)
                store = await context.bare_repository(site, project.name).create()
                remote = site.remote(project.name)
                commit = await store.fetch(remote, forge.token, repository.branch)
            results = await run_on_commit(run, project, store.path, commit)
    return [
        {"repo": project.name, "passed": result.passed, **result._asdict()} for result in results
    ]
