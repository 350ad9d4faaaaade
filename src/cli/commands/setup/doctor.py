"""`oarlock doctor`. To add a check, add a function to CHECKS. It must change nothing."""

import gc
import os
from collections import Counter
from collections.abc import Iterator

from ....base.errors import OarlockError
from ....base.folders import Folders
from ....base.text import count
from ....doctor import host, plugins, repo, settings
from ....doctor.findings import Check, DoctorContext, Finding, problem
from ...output.console import say, say_json
from ...parsing import Json, Workspace, new_app
from ...settings import workspace_at

CHECKS: dict[str, Check] = {
    "configuration": settings.configuration,
    "keys": settings.keys,
    "model": settings.model,
    "extensions": plugins.extensions,
    "skills": plugins.skills,
    "mcp": plugins.mcp,
    "python": plugins.python,
    "sandbox": host.sandbox,
    "state": host.state,
    "sessions": host.sessions,
    "repo": repo.repo,
}

app = new_app()


@app.command()
def doctor(workspace: Workspace = None, as_json: Json = False) -> int:
    """Check the set-up, and say how to mend it. It changes nothing. Exit 1: a problem."""
    gc.enable()
    setup = DoctorContext(Folders.find(), workspace_at(workspace))
    found = []
    for name, check in CHECKS.items():
        for finding in _run(check, setup):
            found.append({"check": name} | finding._asdict())
            if not as_json:
                _print(name, finding)
    totals = Counter(finding["status"] for finding in found)
    if as_json:
        say_json({"ok": not totals["problem"], "findings": found})
    else:
        say(f"\n{count(totals['problem'], 'problem')}, {count(totals['warning'], 'warning')}")
    return int(totals["problem"] > 0)


def _run(check: Check, setup: DoctorContext) -> Iterator[Finding]:
    """One check's crash spares the others."""
    try:
        yield from check(setup)
    except Exception as error:
        if os.environ.get("OARLOCK_DEBUG"):
            raise
        cause = error if isinstance(error, OarlockError | OSError) else type(error).__name__
        text = f"this check failed ({cause}). Please report it, with what the command below shows."
        yield problem("oarlock", text, "OARLOCK_DEBUG=1 oarlock doctor")


def _print(name: str, finding: Finding) -> None:
    lines = finding.text.split("\n")
    if finding.fix:
        lines += [f"fault: {finding.fault}", f"fix:   {finding.fix}"]
    status = finding.status.upper() if finding.fix else finding.status
    for number, line in enumerate(lines):
        say(f"{status:9}{name:15}{line}" if number == 0 else " " * 24 + line)
