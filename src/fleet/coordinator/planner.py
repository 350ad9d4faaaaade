"""From a task and the batch's flags to a job. Each model and policy is looked up once."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Any

import trio
from attrs import evolve

from ...base.errors import ConfigError
from ...config.models.endpoints import with_sampling
from ...config.options import Options, for_repeat, to_keep
from ...config.roles import load_roles
from ...config.settings import Settings
from ...core.check import Check, PythonCheck
from ...core.model import Endpoint
from ...extensions.discovery import DiscoveredPlugins, discover_plugins
from ...runtime import choices
from ...runtime.embedded import EmbeddedModel
from ...runtime.spec import SessionSpec
from ...sandbox.paths import ALIAS
from ...sandbox.policy.definition import Policy
from ...store.journal import StoredSession
from ..directory_cache import SetupError, cannot_copy
from ..request import BatchRequest
from ..tasks.task import Task
from ..transport.job import Job, TaskSetup
from .schedule import TaskRun

_OWN_OPTIONS = ("policy", "max_steps", "max_seconds", "max_tokens", "max_cost")


class Planner:
    def __init__(
        self, request: BatchRequest, settings: Settings, workspace: str, notify: choices.Notify
    ) -> None:
        self._request, self._settings, self._notify = request, settings, notify
        self._workspace = workspace
        self._endpoints: dict[str | None, Endpoint | None] = {}
        self._policies: dict[tuple[str | None, str | None], Policy] = {}
        self._additions = DiscoveredPlugins()
        self._roles = load_roles(settings.folders, workspace)
        self.secrets: tuple[str, ...] = ()

    async def look_up_models(self) -> None:
        """So that a wrong flag is not blamed on a task's line."""
        self._additions, self._settings = await discover_plugins(
            self._request.options, self._settings, self._workspace, self._notify
        )
        for model in self._request.models:
            await self._endpoint(evolve(self._request.options, model=model))
        self._policy(self._request.options)
        if self._request.setup_policy:
            self._policy(evolve(self._request.options, policy=self._request.setup_policy))

    async def check(self, task: Task) -> None:
        """Raises ConfigError."""
        request = self._request
        if task.model and len(request.models) > 1:
            raise ConfigError("model: several --model values make a matrix; drop them, or this")
        if not (task.verify or task.checks or request.options.verify):
            for name in ("check_files", "grade_only"):
                if getattr(task, name):
                    raise ConfigError(f"{name} has no effect without verify or checks; add one")
        try:
            compile(task.checks or "", "checks", "exec", ast.PyCF_ONLY_AST)
        except SyntaxError as error:  # the sandbox may have a newer Python
            self._notify(f"The checks of {task.id} do not parse here: {error}.")
        for model in request.models or [None]:
            options = self._options(task, model)
            choices.require_price(options, await self._endpoint(options))
        choices.require_isolation(options, options.sandbox != "none")
        self._policy(options)
        self._setup(task, options)

    async def job(self, run: TaskRun, task: Task, prompt: str, embedded: EmbeddedModel) -> Job:
        options = for_repeat(self._options(task, run.variant.model), run.variant.repeat)
        endpoint = await self._endpoint(options) or await embedded.endpoint(options, self._settings)
        endpoint = with_sampling(endpoint, options)  # all repeats share the one that was looked up
        at = task.original(self._workspace) or ALIAS
        stored = StoredSession.new(None, at, to_keep(options, endpoint.reference))
        made = SessionSpec(
            options=options,
            endpoint=endpoint,
            policy=self._policy(options),
            instructions=self._settings.instructions,
            stored=stored,
            plugins=self._additions,
            roles=self._roles,
        )
        setup, repeat = self._setup(task, options), run.variant.repeat
        return Job(
            run.id, task.id, task.digest, repeat, prompt, made, setup, task.outputs, self.secrets
        )

    async def with_check_files(self, job: Job, task: Task) -> Job:
        """Raises SetupError."""
        if not ((check := job.spec.options.verify) and task.check_files):
            return job
        files: Any = task.check_files
        if isinstance(files, str):
            files = await trio.to_thread.run_sync(_read_folder, files)
        options = evolve(job.spec.options, verify=evolve(check, files=files))
        return job._replace(spec=job.spec._replace(options=options))

    def _options(self, task: Task, model: str | None) -> Options:
        options = self._request.options
        own = {name: getattr(task, name) for name in _OWN_OPTIONS if getattr(task, name)}
        check = PythonCheck(task.checks) if task.checks else options.verify
        if check := Check(task.verify) if task.verify else check:
            grade_only = self._request.grade_only if task.grade_only is None else task.grade_only
            own["verify"] = evolve(check, outputs=task.outputs, grade_only=grade_only)
        protect = (*(options.protect or ()), *task.protect)
        return evolve(options, model=task.model or model, protect=protect, snapshots=False, **own)

    async def _endpoint(self, options: Options) -> Endpoint | None:
        if options.model not in self._endpoints:
            endpoint = await choices.endpoint_for(options, self._settings, self._notify)
            if endpoint is None and self._request.engine != "local":
                raise ConfigError("other machines cannot reach the embedded model. Give --model.")
            self._endpoints[options.model] = endpoint
        return self._endpoints[options.model]

    def _policy(self, options: Options) -> Policy:
        if (key := (options.policy, options.permission)) not in self._policies:
            self._policies[key] = choices.policy_for(options, self._settings)
        return evolve(self._policies[key], protect=options.protect or ())

    def _setup(self, task: Task, options: Options) -> TaskSetup | None:
        if not (command := task.setup or self._request.setup):
            if task.setup_policy:
                raise ConfigError("setup_policy has no effect without setup; add that")
            return None
        policy = task.setup_policy or self._request.setup_policy or options.policy
        permission = "allow" if options.permission == "allow" else None  # it may always write
        own = evolve(options, policy=policy, permission=permission, protect=())
        return TaskSetup(command, self._policy(own))


def _read_folder(folder: str) -> dict[str, bytes]:
    def fail(error: OSError) -> None:
        raise error

    files = {}
    try:
        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            folders[:] = set(folders) - {".git", "__pycache__"}
            for path in (Path(parent, name) for name in names):
                files[str(path.relative_to(folder))] = path.read_bytes()
    except OSError as error:
        raise SetupError(cannot_copy(error)) from None
    if not files:
        raise SetupError(f"check_files: {folder} has no files. Put the hidden tests there.")
    return files
