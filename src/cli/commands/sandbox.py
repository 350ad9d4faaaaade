"""`oarlock sandbox`: the sandbox without a model."""

import gc
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import trio
from typer import Argument, Option

from ...base.errors import ConfigError, SandboxError
from ...base.folders import Folders
from ...base.text import to_json
from ...config.settings import load_settings
from ...extensions.mounts import ExtraMounts
from ...sandbox.backends.registry import ISOLATING, Backend, choose_backend
from ...sandbox.mounts.mapping import WorkspaceMapping
from ...sandbox.policy.definition import Policy, load_policy, load_policy_content
from ...sandbox.warm import WarmSandbox, open_warm, real_workspace
from .. import parsing
from ..output.console import complain, say, say_json

EXIT_NO_SANDBOX = 125

app = parsing.new_app("Run, explain and test a sandbox, without a model.")


def _policy(name: str | None, workspace: str) -> Policy:
    gc.enable()
    if name:
        return load_policy(name)
    settings = load_settings(Folders.find(), workspace)
    for notice in settings.notices:
        complain(notice)
    return load_policy_content(settings.default_policy, settings.policy_content)


@asynccontextmanager
async def _open(
    workspace: str | None, backend: str, policy: str | None
) -> AsyncIterator[WarmSandbox]:
    loaded = _policy(policy, folder := real_workspace(workspace or "."))
    chosen, folders = await choose_backend(backend), Folders.find()
    view = ExtraMounts.find(folders, loaded, chosen.isolates).furnished(
        WorkspaceMapping(folder, folder)
    )
    async with open_warm(chosen, loaded, folder, folders, view=view) as warm:
        yield warm


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    workspace: parsing.Workspace = None,
    backend: parsing.Backend = "auto",
    policy: parsing.PolicyFile = None,
) -> int:
    """Run one command. Its status is ours; 124 is a time-out, and 125 no sandbox."""
    from ..attach import run_attached

    async def main() -> int:
        async with _open(workspace, backend, policy) as warm:
            for notice in warm.notices:
                complain(notice)
            return await run_attached(warm, command)

    try:
        return trio.run(main)
    except SandboxError as error:
        complain(str(error))
        return EXIT_NO_SANDBOX


@app.command()
def explain(
    subject: Annotated[str | None, Argument(metavar="[PATH|HOST]")] = None,
    command: Annotated[
        str | None, Option(metavar="TEXT", help="Give the verdict of the [[rules]] on a command.")
    ] = None,
    workspace: parsing.Workspace = None,
    backend: parsing.Backend = "auto",
    policy: parsing.PolicyFile = None,
    as_json: parsing.Json = False,
) -> None:
    """Show what the sandbox is made of, or the verdict on one path or host and its reason."""
    from ...sandbox.report.explain import command_verdict, describe, verdicts
    from ..output.reports import print_description

    async def main() -> None:
        async with _open(workspace, backend, policy) as warm:
            found = [] if subject is None else verdicts(warm, subject)
            found += [] if command is None else [command_verdict(warm.plan.policy, command)]
            if not found:
                (say_json if as_json else print_description)(await describe(warm))
            elif as_json:
                say_json({"verdicts": found})
            else:
                say("\n".join(verdict["text"] for verdict in found))

    trio.run(main)


@app.command()
def test(
    workspace: parsing.Workspace = None,
    backend: Annotated[
        str, Option("--sandbox", metavar="NAME", help="One backend. Default: each that works here.")
    ] = "auto",
    policy: parsing.PolicyFile = None,
    full: Annotated[bool, Option("--full", help="Add the slow checks.")] = False,
    as_json: parsing.Json = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
) -> int:
    """Run the built-in checks and the policy's own [[tests]]. Exits 1 on any failure."""
    from ...sandbox.conformance.suite import CheckResult, planted, run_suite
    from ..output.reports import print_findings, write_junit

    loaded = _policy(policy, folder := real_workspace(workspace or "."))
    if junit and not os.access(junit.parent, os.W_OK):
        raise ConfigError(f"cannot write {junit}. Name a file in a writable folder.")

    async def main() -> list[CheckResult]:
        async with _open(workspace, backend, policy) as warm:  # a wrong policy shows at once
            for notice in warm.notices:
                complain(notice)
        return await run_suite(await _backends_to_test(backend), loaded, folder, full)

    with planted():
        findings = trio.run(main)
    passed = not any(finding.status in ("fail", "error") for finding in findings)
    if as_json:
        say_json({"passed": passed, "checks": [finding._asdict() for finding in findings]})
    else:
        print_findings(findings)
    if junit:
        write_junit(findings, junit)
    return 0 if passed else 1


async def _backends_to_test(name: str) -> list[Backend]:
    backends = []
    for candidate in ISOLATING if name == "auto" else (name,):
        try:
            backends.append(await choose_backend(candidate))
        except SandboxError as error:
            complain(f"{candidate} is not tested: {str(error).splitlines()[0]}")
    if not all(backend.isolates for backend in backends):
        raise ConfigError(f"{name} isolates nothing, so there is nothing to test. Drop --sandbox.")
    return backends


@app.command("import")
def import_(
    archive: Annotated[Path, Argument(help="From `docker save`, or an OCI archive.")],
    folder: Annotated[Path, Argument(help="A new folder to unpack it into.")],
    as_json: parsing.Json = False,
) -> None:
    """Unpack a container image, and print the policy lines that use it."""
    from ...sandbox.images.unpack import import_image

    gc.enable()
    variables = import_image(archive, folder := folder.absolute())
    if as_json:
        say_json({"root": str(folder), "environment": variables})
        return
    say(f"[filesystem]\nroot = {to_json(str(folder))}")
    if variables:
        say("\n[environment.set]")
    for name, value in variables.items():
        say(f"{to_json(name)} = {to_json(value)}")
