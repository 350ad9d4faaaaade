"""The checks of `oarlock repo`. `repo check`, `repo rescue` and `doctor` all run them."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from ..base.errors import ConfigError, OarlockError
from ..base.text import count
from .findings import DoctorContext, Finding, command, edit, ok, problem, warning

if TYPE_CHECKING:
    from ..workflows.context import RepoContext
    from ..workflows.settings import Site

_RESCUE = "oarlock repo rescue"


def repo(setup: DoctorContext) -> Iterator[Finding]:
    """For doctor. Where `repo` is not set up, it finds nothing and loads nothing."""
    if (setup.folders.config / "repo.toml").exists():
        from ..workflows.context import RepoContext

        with closing(RepoContext(setup.folders, lambda text: None)) as desk:
            for name, finding in diagnose(desk, setup):
                yield finding._replace(text=f"{name}: {finding.text}")


def diagnose(desk: RepoContext, setup: DoctorContext) -> Iterator[tuple[str, Finding]]:
    checks: dict[str, Callable[[RepoContext, DoctorContext], Iterator[Finding]]] = {"state": _state}
    try:
        desk.settings.site(next(iter(desk.settings.forges), None))
    except ConfigError as error:
        yield "settings", problem("configuration", error, edit(desk.folders.config / "repo.toml"))
    else:
        yield "settings", ok(str(desk.settings.path))
        checks |= {"tokens": _tokens, "models": _models, "forge": _forges}
    for name, check in checks.items():
        for finding in check(desk, setup):
            yield name, finding


def _state(desk: RepoContext, _: DoctorContext) -> Iterator[Finding]:
    from ..workflows.commands import rescue

    if not shutil.which("git"):
        yield problem("environment", "git is not installed.", "sudo apt install git")
    if not (path := desk.root / "repo.db").exists():
        yield ok("nothing has run yet")
        return
    try:
        if (found := desk.book.query("PRAGMA quick_check")[0][0]) != "ok":
            raise OarlockError(f"{path} is damaged: {found}")
        waiting = desk.book.requests(["waiting"])
    except OarlockError as error:
        yield problem("environment", error, command("mv", path, f"{path}.broken"))
        return
    yield ok(f"{path}: {count(len(waiting), 'request')} waiting")
    for run in desk.orphans():
        yield problem("environment", f"`{run.command}` ({run.id}) died unfinished.", _RESCUE)
    for run in rescue.running(desk):
        if run.is_paused:
            yield warning("environment", f"`{run.command}` ({run.id}) is paused.", _RESCUE)
    for request in rescue.in_doubt(desk):
        yield problem("environment", f"the outcome of {request.id} is not known.", _RESCUE)
    for request in waiting:
        if not request.is_intact:
            text = f"the content of {request.id} was changed after it was stored."
            yield problem("environment", text, f"oarlock repo gate reject {request.id}")
    for request in rescue.overdue(desk):
        text = f"{request.id} has waited over {rescue.PATIENCE_HOURS} hours: {request.summary}"
        yield warning("environment", text, f"oarlock repo gate show {request.id}")


def _tokens(desk: RepoContext, _: DoctorContext) -> Iterator[Finding]:
    from ..workflows.forge.tokens import login_command, require_token, token_path

    for site in desk.settings.forges.values():
        for role in ("read", "write"):
            path = token_path(desk.folders, site, role)
            try:
                require_token(desk.folders, site, role)
            except ConfigError as error:
                report = problem if path.exists() else warning
                yield report("configuration", error, login_command(site, role))
                continue
            if path.stat().st_mode & 0o077:
                text = f"other users may read {path}."
                yield problem("environment", text, command("chmod", "600", path))
            else:
                untried = " (only an approved request tries it)" * (role == "write")
                yield ok(f"{site.name} has a {role} token{untried}")


def _models(desk: RepoContext, setup: DoctorContext) -> Iterator[Finding]:
    from attrs import evolve

    from ..cli.commands.repo.common import wait_for
    from ..config.settings import model_fault
    from ..workflows import embeddings
    from . import settings as setting_checks

    settings, own = (
        desk.settings,
        DoctorContext(setup.folders, "/"),
    )  # as in a run, no project's settings
    if (general := own.settings) is None:
        yield problem("configuration", own.settings_error, "oarlock doctor")
        return
    for role, name in (("small", settings.small_model), ("strong", settings.strong_model)):
        if name and (fault := model_fault(name, general)):
            yield problem("configuration", f"{role}: {fault}", edit(settings.path))
            continue
        own.settings = evolve(general, model=name or general.model)
        for finding in setting_checks.model(own):
            yield finding._replace(text=f"{role}: {finding.text}")
    model = settings.embeddings.model
    try:
        least = embeddings.threshold(settings)
        if settings.embeddings.api != "local":
            (vector,) = wait_for(lambda: embeddings.embed(desk, ["A test."]))
            yield ok(f"embeddings: {model} gives {len(vector)} dimensions; threshold {least}")
        elif embeddings.is_installed():
            yield ok(f"embeddings: {model} can run here (it was not started); threshold {least}")
        else:
            text = "embeddings: the local model's packages are missing, and triage needs them."
            yield warning("environment", text, embeddings.INSTALL)
    except OarlockError as error:
        yield problem("configuration", f"embeddings: {error}", edit(settings.path))


def _forges(desk: RepoContext, _: DoctorContext) -> Iterator[Finding]:
    from ..cli.commands.repo.common import wait_for
    from ..workflows.forge.http import ApiError
    from ..workflows.forge.tokens import login_command

    def probe(site: Site, repo: str | None) -> Finding:
        async def read() -> None:
            async with desk.reader(site) as forge:
                await (forge.repository(repo) if repo else forge.search("test"))

        try:
            wait_for(read)
        except ApiError as error:
            if error.status in (401, 403):
                return problem("configuration", error, login_command(site, "read"))
            if 200 < error.status < 429:
                return problem("configuration", error, edit(desk.settings.path))
            return problem("environment", error, command("curl", "-v", site.api))
        except ConfigError as error:
            return problem("configuration", error, login_command(site, "read"))
        return ok(f"{site.name} answers" + f", and shows {repo}" * bool(repo))

    for site in desk.settings.forges.values():
        repos = [name for name, one in desk.settings.projects.items() if one.forge == site.name]
        yield from (probe(site, repo) for repo in repos) if repos else [probe(site, None)]
