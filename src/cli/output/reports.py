"""The reports of `oarlock sandbox explain` and `oarlock sandbox test`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from ...base.errors import OarlockError
from ...base.text import printable
from ...core.messages import Json
from ...sandbox.policy.definition import size_text
from .console import say, say_table

if TYPE_CHECKING:
    from ...sandbox.conformance.suite import CheckResult

_JUNIT_TAGS = {"fail": "failure", "error": "error", "skip": "skipped"}


def print_description(sandbox: Json) -> None:
    network = sandbox["network"]
    say(f"{sandbox['workspace']} under {sandbox['policy']}, on {sandbox['backend']}")
    sections = {
        "Mounts": [(m["kind"], _mount_target(m), m["why"]) for m in sandbox["mounts"]],
        "Environment": list(sandbox["environment"].items()),
        "Limits": [(name, str(it["value"]), it["by"]) for name, it in sandbox["limits"].items()],
        "Refused system calls": [
            (rule["error"], f"{rule['why']}: {' '.join(rule['calls'])}")
            for rule in sandbox["seccomp"]
        ],
        "Landlock": [(f"version {sandbox['landlock']}",)] if sandbox["landlock"] else [],
        f"Network: {network['mode']}": [
            *(("allow", entry) for entry in network["allow"]),
            *(("publish", str(port)) for port in network["publish"]),
            *(("link", _link(**link)) for link in network["links"]),
            *(("route", _route(**route)) for route in network["routes"]),
        ],
        "Notices": [(notice,) for notice in sandbox["notices"]],
    }
    for title, rows in sections.items():
        if rows:
            say(f"\n{title}")
            say_table([("", *row) for row in rows])


def _link(name: str, up: bool, addresses: list[str]) -> str:
    return " ".join([name, "up" if up else "down", *addresses])


def _route(to: str, via: str | None, link: str) -> str:
    return f"{to} via {via} on {link}" if via else f"{to} on {link}"


def _mount_target(mount: Json) -> str:
    if mount["source"] not in ("", mount["target"]):
        return f"{mount['target']} → {mount['source']}"
    return str(mount["target"]) + (f" ({size_text(mount['size'])})" if mount["size"] else "")


def print_findings(findings: Sequence[CheckResult]) -> None:
    backends = list(dict.fromkeys(finding.backend for finding in findings))
    rows = [("check", *backends)]
    for start in range(0, len(findings), len(backends)):
        row = findings[start : start + len(backends)]
        statuses = (f.status if f.status in ("pass", "skip") else f.status.upper() for f in row)
        rows.append((row[0].check, *statuses))
    say_table(rows)
    say("")
    for finding in findings:
        if finding.detail:
            say(f"{finding.status}: {finding.check} ({finding.backend}): {finding.detail}")
    totals = Counter(finding.status for finding in findings)
    failed = totals["fail"] + totals["error"]
    say(f"{totals['pass']} passed, {failed} failed, {totals['skip']} skipped")


def write_junit(findings: Sequence[CheckResult], path: Path) -> None:
    totals = Counter(finding.status for finding in findings)
    counts = {"failures": totals["fail"], "errors": totals["error"], "skipped": totals["skip"]}
    attributes = {name: str(n) for name, n in (counts | {"tests": len(findings)}).items()}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", attributes, name="oarlock sandbox")
    for check, backend, status, detail, seconds in findings:
        names = {"name": printable(check), "classname": backend, "time": str(seconds)}
        case = ElementTree.SubElement(suite, "testcase", names)
        if status != "pass":
            ElementTree.SubElement(case, _JUNIT_TAGS[status], message=printable(detail))
    try:
        ElementTree.ElementTree(suites).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise OarlockError(f"cannot write {path}: {error.strerror}. Name another file.") from error
