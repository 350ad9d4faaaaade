"""Doctor's checks of extensions, skills, MCP servers and the shared Python."""

from __future__ import annotations

import importlib.util
import os
import shutil
from collections.abc import Iterator

from ..base.errors import ConfigError
from ..base.installation import extra_command, is_uv_tool
from ..base.text import count
from ..config.extension_sources import MAIN, find_sources
from ..config.keys import without_secrets
from ..config.trust import trust_command
from ..extensions.discovery import resolved_server
from ..extensions.install.declared import survey
from ..extensions.mounts import python_link
from ..extensions.python.loader import LOADED
from ..extensions.skills.catalog import find_skills
from .findings import DoctorContext, Finding, command, edit, ok, problem, warning


def extensions(setup: DoctorContext) -> Iterator[Finding]:
    if (settings := setup.settings) is None:
        return
    sources = tuple(find_sources(setup.folders, setup.workspace))
    failures = LOADED[sources].failures if sources in LOADED else {}
    unmet = set()
    for row in survey(settings, sources):
        text = f"{row.name}: {row.detail or row.origin}"
        if row.pip and row.uv_tool:
            unmet.add(row.name)
            fix, other = row.pip, f"Under uv tool: {row.uv_tool}"
            if is_uv_tool():
                fix, other = row.uv_tool, f"In a plain venv: {row.pip}"
            report = warning if row.state == "undeclared" else problem
            yield report("environment", f"{text}\n{other}", fix)
        elif row.state == "not understood" or (row.state != "ok" and row.name not in failures):
            own = os.path.join(row.origin, MAIN)
            file = own if os.path.isfile(own) else settings.file_of("extensions").path
            yield problem("configuration", f"{row.name}: {row.state}: {row.detail}", edit(file))
        elif not any(s.name in failures for s in sources if row.name in (s.name, s.origin)):
            yield ok(text)
    for source in sources:
        if (failure := failures.get(source.name)) and source.name not in unmet:
            fix = edit(f"{source.origin}/{MAIN}", failure)
            if source.target:
                fix = command("oarlock", "ext", "remove", source.origin)
            yield problem("configuration", f"{source.name} is skipped: {failure}", fix)


def skills(setup: DoctorContext) -> Iterator[Finding]:
    if (settings := setup.settings) is None:
        return
    notices: list[str] = []
    if found := find_skills(settings, setup.workspace, notices):
        yield ok(f"{count(len(found), 'skill')}: {', '.join(skill.name for skill in found)}")
    for notice in notices:
        path, is_malformed, _ = notice.partition(" is left out: ")
        fix = edit(path) if is_malformed else trust_command(setup.workspace)
        yield warning("configuration", notice.split("\n")[0], fix)


def mcp(setup: DoctorContext) -> Iterator[Finding]:
    if not ((settings := setup.settings) and settings.mcp):
        return
    if importlib.util.find_spec("mcp") is None:
        yield problem("environment", "the MCP SDK is missing.", extra_command("mcp"))
    for name in settings.mcp:
        fix = edit(settings.file_of("mcp", name).path)
        try:
            server = resolved_server(settings, name)
        except ConfigError as error:
            yield problem("configuration", error, fix)
            continue
        if not server.command:
            yield ok(f"{name}: {without_secrets(server.url or '')} (it was not contacted)")
        elif program := shutil.which(server.command[0], path=server.env.get("PATH")):
            yield ok(f"{name}: {program} (it was not started)")
        else:
            yield problem("environment", f"{name}: there is no program {server.command[0]}.", fix)


def python(setup: DoctorContext) -> Iterator[Finding]:
    if not os.path.lexists(link := python_link(setup.folders)):
        return
    if os.path.exists(link / "bin" / "python"):
        yield ok(f"sandboxes have {os.path.realpath(link)}")
    else:
        text = "the shared venv, or the Python that it was made from, has gone."
        yield warning("environment", text, "oarlock python setup")
