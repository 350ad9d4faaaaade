"""This module checks the set-up of `oarlock repo`, for `repo check`, `repo rescue` and `doctor`.

It imports the workflows only when they are set up, which for most users they are not.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from ..base.errors import ConfigError, OarlockError, ungrouped
from ..base.text import count
from .findings import (
    DoctorContext,
    Finding,
    NamedFinding,
    edit_command,
    is_open_to_others,
    ok,
    problem,
    shell_command,
    warning,
)

if TYPE_CHECKING:
    from ..workflows.context import RepoContext
    from ..workflows.forge.tokens import Role
    from ..workflows.settings import Site

_RESCUE = "oarlock repo rescue"


def check_repo(context: DoctorContext) -> Iterator[Finding]:
    """Run all of these checks as one check of doctor's, if there is a repo.toml."""
    if not (context.folders.config / "repo.toml").exists():
        return
    from ..workflows.context import RepoContext

    with closing(RepoContext(context.folders, lambda notice: None)) as repo_context:
        for check, finding in diagnose(repo_context):
            yield _with_prefix(check, finding)


def diagnose(context: RepoContext) -> Iterator[NamedFinding]:
    checks = {"state": _check_state}
    try:
        first_forge = next(iter(context.settings.forges), None)
        context.settings.site(first_forge)  # this raises if no forge is configured
    except ConfigError as error:
        fix = edit_command(context.folders.config / "repo.toml")
        yield NamedFinding("settings", problem("configuration", error, fix))
    else:
        yield NamedFinding("settings", ok(str(context.settings.path)))
        checks |= {"tokens": _check_tokens, "models": _check_models, "forge": _check_forges}
    for name, check in checks.items():
        for finding in check(context):
            yield NamedFinding(name, finding)


def _with_prefix(prefix: str, finding: Finding) -> Finding:
    return finding._replace(text=f"{prefix}: {finding.text}")


def _check_state(context: RepoContext) -> Iterator[Finding]:
    from ..workflows.commands import rescue

    if not shutil.which("git"):
        yield problem("environment", "git is not installed.", "sudo apt install git")
    path = context.root / "repo.db"
    if not path.exists():
        yield ok("nothing has run yet")
        return
    try:
        verdict = context.database.query("PRAGMA quick_check")[0][0]
        if verdict != "ok":
            raise OarlockError(f"{path} is damaged: {verdict}")
        waiting = context.database.requests(["waiting"])
    except OarlockError as error:
        yield problem("environment", error, shell_command("mv", path, f"{path}.broken"))
        return
    yield ok(f"{path}: {count(len(waiting), 'request')} waiting")

    for run in context.orphans():
        yield problem("environment", f"`{run.command}` ({run.id}) died unfinished.", _RESCUE)
    for run in rescue.running(context):
        if run.is_paused:
            yield warning("environment", f"`{run.command}` ({run.id}) is paused.", _RESCUE)
    for request in rescue.in_doubt(context):
        yield problem("environment", f"the outcome of {request.id} is not known.", _RESCUE)
    for request in waiting:
        if not request.is_intact:
            text = f"the content of {request.id} was changed after it was stored."
            yield problem("environment", text, f"oarlock repo gate reject {request.id}")
    for request in rescue.overdue(context):
        text = f"{request.id} has waited over {rescue.OVERDUE_HOURS} hours: {request.summary}"
        yield warning("environment", text, f"oarlock repo gate show {request.id}")


def _check_tokens(context: RepoContext) -> Iterator[Finding]:
    for site in context.settings.forges.values():
        yield _check_token(context, site, "read")
        yield _check_token(context, site, "write")


def _check_token(context: RepoContext, site: Site, role: Role) -> Finding:
    from ..workflows.forge.tokens import login_command, require_token, token_path

    path = token_path(context.folders, site, role)
    try:
        require_token(context.folders, site, role)
    except ConfigError as error:
        if path.exists():
            return problem("configuration", error, login_command(site, role))
        return warning("configuration", error, login_command(site, role))
    if is_open_to_others(path):
        text = f"other users may read {path}."
        return problem("environment", text, shell_command("chmod", "600", path))
    if role == "write":
        return ok(f"{site.name} has a write token (only an approved request tries it)")
    return ok(f"{site.name} has a read token")


def _check_models(context: RepoContext) -> Iterator[Finding]:
    from ..config.settings import model_problem
    from .models import check_models_of

    # A `repo` run uses no project's settings, so these are loaded for the root folder.
    user_settings = DoctorContext(context.folders, "/").settings_or_error
    if isinstance(user_settings, ConfigError):
        yield problem("configuration", user_settings, "oarlock doctor")
        return
    models = {"small": context.settings.small_model, "strong": context.settings.strong_model}
    for role, name in models.items():
        error = model_problem(name, user_settings) if name else None
        if error:
            yield problem("configuration", f"{role}: {error}", edit_command(context.settings.path))
            continue
        settings = evolve(user_settings, model=name or user_settings.model)
        for finding in check_models_of(settings, context.folders):
            yield _with_prefix(role, finding)
    yield _with_prefix("embeddings", _check_embeddings(context))


def _check_embeddings(context: RepoContext) -> Finding:
    from ..workflows import embeddings

    settings = context.settings
    model = settings.embeddings.model
    try:
        threshold = embeddings.duplicate_threshold(settings)
        if settings.embeddings.api != "local":
            with ungrouped():
                (vector,) = trio.run(embeddings.embed, context, ["A test."])
            return ok(f"{model} gives {len(vector)} dimensions; threshold {threshold}")
    except OarlockError as error:
        return problem("configuration", error, edit_command(settings.path))
    if not embeddings.is_installed():
        text = "the local model's packages are missing, and triage needs them."
        return warning("environment", text, embeddings.INSTALL_COMMAND)
    return ok(f"{model} can run here (it was not started); threshold {threshold}")


def _check_forges(context: RepoContext) -> Iterator[Finding]:
    projects = context.settings.projects
    for site in context.settings.forges.values():
        repositories = [name for name, project in projects.items() if project.forge == site.name]
        for repository in repositories:
            yield _check_forge(context, site, repository)
        if not repositories:
            yield _check_forge(context, site, None)


def _check_forge(context: RepoContext, site: Site, repository: str | None) -> Finding:
    """Read `repository` from the forge, or make a search if there is none to read."""
    from ..workflows.forge.http import ApiError
    from ..workflows.forge.tokens import login_command

    async def read_from_forge() -> None:
        async with context.open_reader(site) as forge:
            if repository:
                await forge.repository(repository)
            else:
                await forge.search("test")

    try:
        with ungrouped():
            trio.run(read_from_forge)
    except ApiError as error:
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return problem("configuration", error, login_command(site, "read"))
        if HTTPStatus.OK < error.status < HTTPStatus.TOO_MANY_REQUESTS:  # a wrong URL or name
            return problem("configuration", error, edit_command(context.settings.path))
        return problem("environment", error, shell_command("curl", "-v", site.api))
    except ConfigError as error:
        return problem("configuration", error, login_command(site, "read"))
    if repository:
        return ok(f"{site.name} answers, and shows {repository}")
    return ok(f"{site.name} answers")
