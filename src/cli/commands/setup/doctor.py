"""This module declares `oarlock doctor`. The checks are listed in doctor/checks.py."""

from ....base.folders import Folders
from ....base.text import count
from ....doctor.checks import run_checks
from ....doctor.findings import DoctorContext
from ...output.console import exit_status_for, print_json, print_line
from ...output.findings import collect_findings, count_findings
from ...parsing import AsJson, Workspace, new_app
from ...settings import resolve_workspace

app = new_app()


@app.command()
def doctor(workspace: Workspace = None, as_json: AsJson = False) -> int:
    """Check the set-up, and say how to fix it. It changes nothing. Exit 1: a problem."""
    context = DoctorContext(Folders.find(), resolve_workspace(workspace))
    findings = collect_findings(run_checks(context), quiet=as_json)
    problems = count_findings(findings, "problem")
    warnings = count_findings(findings, "warning")
    if as_json:
        print_json({"ok": problems == 0, "findings": findings})
    else:
        print_line(f"\n{count(problems, 'problem')}, {count(warnings, 'warning')}")
    return exit_status_for(problems == 0)
