"""A sandbox that lasts between commands, and is checked against the host before each one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import trio

from ..base.errors import ConfigError, OarlockError, SandboxError, ungrouped
from ..base.folders import Folders
from .backends.registry import Backend
from .command import OnOutput, RunningCommand, Stdio
from .command_line import hide_text
from .files import Files, without_privilege
from .instance import CONFINEMENTS, Instance, open_instance
from .limits import Limiter
from .mounts import git, placement
from .mounts.mapping import WorkspaceMapping
from .mounts.mount import Mount
from .mounts.plan import MountPlan
from .mounts.system import DEVICES
from .network.allow_list import AskHost, HostAllowList
from .policy.definition import Filesystem, Policy
from .report import denials
from .workspace_handle import WorkspaceHandle

T = TypeVar("T")

Slots = contextlib.AbstractAsyncContextManager[object]  # entered for each command

_MIRROR_SECONDS = 0.1
_HEAD_START_SECONDS = 0.03  # for the first model request, which starting up would hold back
_PLANNER = trio.lowlevel.RunVar[trio.CapacityLimiter]("planner")


class CommandOutcome(NamedTuple):
    exit_code: int
    timed_out: bool
    signalled: bool
    notes: list[str]  # what the sandbox refused, and anything else that its user should know


class _Live(NamedTuple):
    instance: Instance
    identity: list[object]
    movable: dict[str, placement.FileId | None]  # what each of these paths led to at the start
    environment: dict[str, str]
    mirror: git.GitMirror | None
    scope: trio.CancelScope
    ended: trio.Event


class _ByHostPath(Files):
    def __init__(self, root: int, view: WorkspaceMapping) -> None:
        super().__init__(root, view.at)
        self._view = view

    def absolute(self, path: str) -> str:
        return self._view.inside(path)


class WarmSandbox:
    def __init__(
        self,
        nursery: trio.Nursery,
        backend: Backend,
        plan: MountPlan,
        workspace: WorkspaceHandle,
        gate: HostAllowList,
        limiter: Limiter,
        without: Sequence[str],
        slots: Slots | None,
    ) -> None:
        self.backend = backend
        self.plan = plan
        self.gate = gate
        self.limiter = limiter
        self.notices = [*plan.notices, *limiter.notices, *self._shortcomings()]
        self._nursery = nursery
        self._workspace = workspace
        self._confinements = [c for c in CONFINEMENTS if backend.isolates and c not in without]
        self._guarded = backend.isolates and "guards" not in without
        self._rechecks = "recheck" not in without
        self._live: _Live | None = None
        self._lock = trio.Lock()
        self._slots = slots or contextlib.nullcontext()
        self._commands: set[RunningCommand] = set()
        self._notes: list[str] = []

    @property
    def has_host_network(self) -> bool:
        return self.plan.policy.network.mode == "host" or not self.backend.isolates

    @cached_property
    def shell(self) -> list[str]:
        """What runs a line of shell. Small images have no bash."""
        image = self.plan.image
        if image and not any(os.path.lexists(f"{image}/{d}/bash") for d in ("bin", "usr/bin")):
            return ["sh", "-c"]
        return ["bash", "-c"]

    def _shortcomings(self) -> list[str]:
        policy, workspace = self.plan.policy, self.plan.workspace
        if not self.backend.isolates and policy.name != "default":
            return [f"Without a sandbox, commands ignore the paths and hosts of {policy.name}."]
        if self.backend.isolates and os.geteuid() == 0 and os.stat(workspace).st_uid != 0:
            return [
                f"{workspace} belongs to another user, and root has no special rights in the "
                "sandbox. To change its files, run as that user."
            ]
        return []

    def warm_up(self) -> None:
        """Start ahead of first use, which is where a failure will show."""

        async def start() -> None:
            await trio.sleep(_HEAD_START_SECONDS)
            with contextlib.suppress(OarlockError):
                await self.instance()

        self._nursery.start_soon(start)

    async def instance(self) -> Instance:
        return (await self._ready()).instance

    async def stop(self) -> None:
        """End every process in it. The next use starts a new one."""
        async with self._lock:
            if live := self._live:
                live.scope.cancel()
                await live.ended.wait()
                self._live = None

    async def remap(self, mapping: WorkspaceMapping) -> None:
        """Show other folders from now on. That takes a restart, so every process ends."""
        self.plan.view = mapping
        await self.stop()

    def ask_about_hosts(self, ask: AskHost) -> None:
        """Put each host that the policy leaves to a person to `ask`."""
        self.gate.ask = ask

    def hurry(self) -> None:
        for command in self._commands:
            command.hurry()

    async def environment(self) -> dict[str, str]:
        return self.plan.environment | (await self._ready()).environment

    async def execute(
        self,
        argv: Sequence[str],
        on_output: OnOutput,
        *,
        timeout: float | None = None,
        host_network: bool = False,
        stdio: Stdio = Stdio(),  # noqa: B008
        environment: dict[str, str] | None = None,
    ) -> CommandOutcome:
        """Run a command. With `host_network`, it and all that it starts end together."""
        live, policy = await self._ready(), self.plan.policy
        limit = min(filter(None, (timeout, policy.limits.seconds)), default=None)
        widened = host_network and not self.has_host_network
        variables = self.plan.environment | ({} if widened else live.environment)
        if list(argv[:-1]) == self.shell:
            argv, text_variables = hide_text(self.shell, argv[-1])
            variables |= text_variables
        command, hits = RunningCommand(self._nursery, on_output), self.limiter.hits()
        self._commands.add(command)
        try:
            async with self._slots, self._place(live, widened) as instance, self._mirroring(live):
                variables |= environment or {}
                await command.run(
                    instance.control, argv, variables, self.plan.view.start, limit, stdio
                )
        finally:
            self._commands.discard(command)
            self._sync_git(live)
            if command.stuck:
                live.scope.cancel()
        self._workspace.check()
        reached = [name for name, total in self.limiter.hits().items() if total > hits[name]]
        reached += ["seconds"] if command.timed_out and limit == policy.limits.seconds else []
        notes, self._notes = self._notes + list(self.gate.denials), []
        self.gate.denials.clear()
        if command.exit_code != 0 and self.backend.isolates:
            output = b"\n".join(command.tails.values()).decode(errors="replace")
            notes += await trio.to_thread.run_sync(denials.path_denials, self.plan, output)
            notes += [] if widened else denials.network_denial(policy, output)
            reached += denials.rlimit_symptoms(self.limiter.methods, output)
            reached += ["tmp"] if "No space left" in output and self._is_scratch_full(live) else []
        notes += [denials.limit_denial(policy, name) for name in reached]
        status = 137 if command.exit_code is None else command.exit_code
        return CommandOutcome(status, command.timed_out, command.signalled, notes)

    async def with_files(self, work: Callable[[Files], T]) -> T:
        """Run `work` in a thread, to its end."""
        isolates = self.backend.isolates

        def run() -> T:
            files = Files(root, self.plan.view.at, self._path_check(), self.plan.home)
            files.start = self.plan.view.start
            with without_privilege() if isolates else contextlib.nullcontext():
                return work(files)

        root = os.dup((await self.instance()).root)  # a restart may close the original
        try:
            result = await trio.to_thread.run_sync(run)
        except Exception:
            self._workspace.check()  # this would be the true cause
            raise
        finally:
            os.close(root)
        self._workspace.check()
        return result

    def _path_check(self) -> Callable[[str, bool], bool] | None:
        """File tools keep to the policy by themselves where no mount holds them to it."""
        plan = self.plan
        if self.backend.isolates:  # a protected path that does not exist yet has none
            return self._spares_protected if plan.policy.protect else None
        judge = plan.judge()

        def allows(path: str, changing: bool) -> bool:
            access = judge(path).access
            return access == "write" or (access == "read" and not changing)

        return allows

    def _spares_protected(self, path: str, changing: bool) -> bool:
        return not (changing and self.plan.is_protected(self.plan.view.outside(path)))

    def _is_scratch_full(self, live: _Live) -> bool:
        folders = (
            f"/proc/self/fd/{live.instance.root}{p}" for p in ("/tmp", "/dev/shm", self.plan.home)
        )
        with contextlib.suppress(OSError):
            return any(os.statvfs(folder).f_bavail == 0 for folder in folders)
        return False

    @contextlib.asynccontextmanager
    async def _mirroring(self, live: _Live) -> AsyncIterator[None]:
        """The host's git may be at work too, and an interactive shell is one long command."""

        async def keep_syncing() -> None:
            while True:
                await trio.sleep(_MIRROR_SECONDS)
                self._sync_git(live, will_retry=True)

        if live.mirror is None:
            yield
            return
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep_syncing)
                yield
                nursery.cancel_scope.cancel()
        self._notes += live.mirror.unfinished()

    def _place(
        self, live: _Live, widened: bool
    ) -> contextlib.AbstractAsyncContextManager[Instance]:
        if not widened:
            return contextlib.nullcontext(live.instance)
        launch = live.instance.launch_sibling
        return open_instance(launch, self.plan.writable(), self._confinements, self.limiter)

    async def _ready(self) -> _Live:
        async with self._lock:
            self._workspace.check()
            try:
                return await self._refresh()
            except OSError as error:
                raise SandboxError(
                    f"the sandbox could not start: {error}. Check that path."
                ) from error

    async def _refresh(self) -> _Live:
        plan = self.plan
        mounts, guards = plan.mounts(), []
        if self._guarded:
            guards = await trio.to_thread.run_sync(plan.guards) if plan.scans else plan.guards()
        identity = plan.identity()
        if live := self._live:
            cause = self._reason_to_restart(live, identity)
            if cause is None:
                try:
                    return await self._mend(live, self._losable(guards))
                except SandboxError:
                    cause = "a guard could not be restored"
            self._notes.append(
                f"The sandbox was restarted because {cause}: /tmp is empty and background jobs "
                "are gone."
            )
            live.scope.cancel()
            await live.ended.wait()
        self._live = None
        started: _Live = await self._nursery.start(self._keep, mounts, guards, identity)
        self._live = started
        return await self._mend(started, guards)

    def _reason_to_restart(self, live: _Live, identity: list[object]) -> str | None:
        if live.scope.cancel_called or live.instance.has_ended():
            return "it had stopped working"
        if live.identity != identity:
            return "a file that it shares was replaced"
        for path, at_start in live.movable.items():
            if placement.file_id(live.instance.root, path) != at_start:
                return f"{path} was no longer in its place"
        return None

    def _losable(self, guards: Sequence[Mount]) -> list[Mount]:
        """A device's guard is on a mount point of the sandbox's own, which no save can replace."""
        return [guard for guard in guards if guard.target not in DEVICES] if self._rechecks else []

    async def _mend(self, live: _Live, guards: Sequence[Mount]) -> _Live:
        view = self.plan.view
        if view.at != view.source:
            guards = view.moved(guards)
        await live.instance.place_guards(guards)
        self._sync_git(live)
        return live

    def _sync_git(self, live: _Live, will_retry: bool = False) -> None:
        if live.mirror and not live.ended.is_set():
            self._notes += [
                note for note in live.mirror.sync(will_retry) if note not in self._notes
            ]

    async def _keep(
        self,
        mounts: list[Mount],
        guards: list[Mount],
        identity: list[object],
        task_status: trio.TaskStatus[_Live],
    ) -> None:
        # What has gone from the host since the plan was made needs neither mount nor guard.
        mounts = [m for m in mounts if m.kind not in ("ro", "rw") or os.path.exists(m.source)]
        guards = [guard for guard in guards if os.path.lexists(guard.target)]
        view = self.plan.view
        arranged = view.arranged([*mounts, *guards], self.plan.home)
        launch = partial(self.backend.launch, arranged, self.has_host_network)
        stand_in = self.plan.stand_in() if self.backend.isolates else None
        ended, writable = trio.Event(), self.plan.writable()
        try:
            with ungrouped():
                async with (
                    open_instance(launch, writable, self._confinements, self.limiter) as instance,
                    trio.open_nursery() as services,
                ):
                    variables = await self._open_network(services, instance)
                    files = _ByHostPath(instance.root, view)
                    mirror = git.GitMirror(git.folders(view.source), files) if stand_in else None
                    live = _Live(
                        instance=instance,
                        identity=identity,
                        movable=self._movable(instance, arranged),
                        environment=variables,
                        mirror=mirror,
                        scope=services.cancel_scope,
                        ended=ended,
                    )
                    task_status.started(live)
                    await trio.sleep_forever()
        finally:
            ended.set()

    def _movable(
        self, instance: Instance, mounts: Sequence[Mount]
    ) -> dict[str, placement.FileId | None]:
        if not self.backend.isolates:
            return {}
        paths = placement.movable_binds(mounts)
        return {path: placement.file_id(instance.root, path) for path in paths}

    async def _open_network(self, services: trio.Nursery, instance: Instance) -> dict[str, str]:
        network = self.plan.policy.network
        if self.has_host_network or not (network.publish or network.mode == "allow-list"):
            return {}
        from .network import proxy

        for port in network.publish:
            await proxy.publish(services, instance.control, port)
        if network.mode != "allow-list":
            return {}
        return await proxy.open_allow_list(services, instance.control, self.gate)


def _planner() -> trio.CapacityLimiter:
    """One at a time: threads that make many small system calls mostly fight over the GIL."""
    try:
        return _PLANNER.get()
    except LookupError:
        _PLANNER.set(limiter := trio.CapacityLimiter(1))
        return limiter


def real_workspace(path: str | os.PathLike[str]) -> str:
    try:
        workspace = os.path.realpath(os.path.expanduser(path))
    except OSError:  # the current folder was removed
        workspace = ""
    if not os.path.isdir(workspace):
        raise ConfigError(f"the workspace {os.fspath(path)} is not a folder. Name one with -C.")
    return workspace


@contextlib.asynccontextmanager
async def open_warm(
    backend: Backend,
    policy: Policy,
    workspace: str,
    folders: Folders,
    *,
    shown: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
    without: Sequence[str] = (),
    view: WorkspaceMapping | None = None,
    slots: Slots | None = None,
) -> AsyncIterator[WarmSandbox]:
    """`without` names defences to leave out: CONFINEMENTS, "guards", "recheck" or "cgroups"."""
    if policy.filesystem.root and not backend.isolates:
        raise policy.error(("filesystem", "root"), "an image needs a sandbox; drop --sandbox none")
    make = partial(MountPlan, policy, workspace, folders, shown, environ, view)
    # Only a policy's own paths can take long. For the rest, a thread costs more than it saves.
    is_quick = policy.filesystem == Filesystem() and not policy.protect
    plan = make() if is_quick else await trio.to_thread.run_sync(make, limiter=_planner())
    gate = HostAllowList(policy.network, folders.state / "hosts" / plan.key)
    with (
        contextlib.closing(WorkspaceHandle(workspace)) as handle,
        contextlib.closing(
            Limiter(policy.limits, backend.isolates, "cgroups" not in without)
        ) as limiter,
        ungrouped(),
    ):
        async with trio.open_nursery() as nursery:
            yield WarmSandbox(nursery, backend, plan, handle, gate, limiter, without, slots)
            nursery.cancel_scope.cancel()
