"""Giving a session its judge, if its options ask for one."""

from __future__ import annotations

import glob
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import trio
from attrs import evolve

from ..base.errors import StoreError
from ..core.acceptance import AcceptancePolicy
from ..sandbox.mounts.mapping import WorkspaceMapping
from ..sandbox.policy.definition import Policy
from ..sandbox.warm import WarmSandbox
from ..store.artifacts import Artifacts
from ..verification.answer_verifier import AnswerVerifier
from ..verification.check_runner import CheckRunner
from ..workspace.baseline import Baseline
from .spec import SessionSpec

OpenWarm = Callable[[Policy, WorkspaceMapping], AbstractAsyncContextManager[WarmSandbox]]


async def make_verifier(
    recipe: SessionSpec, sandbox: WarmSandbox, open_warm: OpenWarm, state: Path
) -> tuple[AnswerVerifier, AcceptancePolicy]:
    """Notes the workspace's baseline in the settings that the session is stored with."""
    options, view, artifacts = recipe.options, sandbox.plan.view, Artifacts(state)
    acceptance, schema, verifier = AcceptancePolicy(), None, None
    if options.verify_retries is not None:
        acceptance = AcceptancePolicy(options.verify_retries)
    if options.output_schema is not None:
        from ..verification.answer_schema import AnswerSchema

        schema = AnswerSchema(options.output_schema)
        acceptance = acceptance._replace(expects_json=True)

    def open_fresh(
        folder: str, hidden: tuple[str, ...]
    ) -> AbstractAsyncContextManager[WarmSandbox]:
        protect = (*recipe.policy.protect, *map(glob.escape, hidden))
        at = view.at if sandbox.backend.isolates else folder
        fresh = (recipe.view or view)._replace(source=folder, at=at)  # without the agent's logs
        return open_warm(evolve(recipe.policy, protect=protect), fresh)

    def find_baseline() -> Baseline:
        settings = recipe.stored.settings
        with suppress(KeyError, StoreError):
            return Baseline(view.source, recipe.policy.protect, artifacts.get(settings["baseline"]))
        baseline = Baseline(view.source, recipe.policy.protect)
        if not recipe.view:  # a copy is gone before anyone could resume
            settings["baseline"] = artifacts.put([baseline.packed()])
        return baseline

    if check := options.verify:
        baseline = await trio.to_thread.run_sync(find_baseline)
        verifier = CheckRunner(check, sandbox, open_fresh, baseline, artifacts, state / "checks")
        # A task is graded however it ended. At a terminal, an outage is not worth the wait.
        statuses = ("budget", "unverified", *["failed"] * bool(recipe.view))
        acceptance = acceptance._replace(grade_only=check.grade_only, checked_after=statuses)
    return AnswerVerifier(verifier, schema), acceptance
