"""A policy, compiled for one workspace on this host: what is mounted, and what guards it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...base.errors import ConfigError, SandboxError
from ...base.folders import Folders, private_folder
from ..environment import environment
from ..paths import (
    ALIAS,
    Finder,
    Traced,
    ancestors,
    in_workspace,
    trace,
    within,
    within_any,
    workspace_key,
)
from ..policy.definition import Policy
from . import git, system
from .mapping import WorkspaceMapping
from .mount import Mount, in_order

_CACHES = (".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository")
_OWN = "Oarlock's own files are never shown"
GIT = git.OBEYED
_POLICY_FILE = "it is the policy file"
_LOGS = "it holds this session's logs"
_READ_ONLY_RUN = "the workspace is read-only in this run"
_PROTECTED = "it is protected in this run"
NOT_WRITABLE_BY_LISTING = (GIT, _PROTECTED, _POLICY_FILE, _LOGS, _READ_ONLY_RUN)
_ACCESS = {"ro": "read", "freeze": "read", "hide": "hidden", "proc": "read"}


class PathAccess(NamedTuple):
    access: str  # "write", "private" (writable, but not the host's), "read", "hidden", "unseen"
    why: str


class MountPlan:
    """Making one, `mounts` and `guards` all read the disk. Raises ConfigError."""

    def __init__(
        self,
        policy: Policy,
        workspace: str,
        folders: Folders,
        shown: Sequence[str] = (),
        environ: Mapping[str, str] = os.environ,
        view: WorkspaceMapping | None = None,
    ) -> None:
        """`shown` are folders of Oarlock's own to mount read-only all the same."""
        self.policy = policy
        self.workspace = workspace
        self.view = view or WorkspaceMapping(workspace, workspace)
        self.home = _home(environ)
        self.image: str | None = None
        self.notices: list[str] = []
        self.key = workspace_key(self.view.at)
        self._own = sorted({str(path) for path in (*folders, *Folders.usual())})
        self._own_real = [os.path.realpath(path) for path in self._own]
        # These hold keys, and may be links into a repository of dotfiles.
        self._own_files = [f"{folders.config}/{name}" for name in ("config.toml", "auth.json")]
        self._own_files += self.view.secrets
        if named := environ.get("OARLOCK_CONFIG"):
            self._own_files.append(os.path.abspath(os.path.expanduser(named)))
        self._fixed: dict[str, Mount] = {}
        self._frozen: dict[str, str] = {}  # path -> why
        self._hidden = [self._finder("hide", text) for text in policy.filesystem.hide]
        self._protect = [self._finder("read", text) for text in policy.protect]
        self._mounts: tuple[tuple[Mount, ...], list[Mount]] | None = None
        self._guards: tuple[list[Mount], list[Mount]] = [], []
        self.listed: set[str] = set()

        self._add_private()
        self._add_listed()
        for finder in self._protect:
            for path in finder.find():
                self._frozen[path] = _PROTECTED
            for folder in self._unsearched(finder):
                self._frozen[folder] = _PROTECTED
        for path in shown:
            self._show("ro", path, _LOGS)
        if policy.filesystem.caches:
            self._add_caches(f"{folders.cache}/workspaces/{self.key}")
        if policy.filesystem.root:
            self._add_image(policy.filesystem.root)
        else:
            self._add_system(environ)
        settings = (
            git.commit_settings(environ, self.home) if policy.filesystem.git == "commit" else {}
        )
        if os.path.isfile(excludes := settings.get(git.EXCLUDES, "")):
            self._offer([trace(excludes)], "it is git's list of what to ignore")
        self._pointers = [
            f"{path}/.git" for path in (workspace, *sorted(git.submodules(workspace)))
        ]
        self._protected = list(self._standing_guards())
        self.environment = environment(policy, environ, self.home, git.as_variables(settings))
        self.environment["PATH"] = ":".join([*self.view.programs, self.environment["PATH"]])

    # What is mounted

    def _add_private(self) -> None:
        size = self.policy.limits.tmp_bytes
        self._fixed |= {mount.target: mount for mount in system.kernel_mounts(size)}
        if not within(self.home, self.workspace):
            self._fixed[self.home] = Mount("tmpfs", self.home, "", size, "private to this sandbox")
        if self.workspace == "/" or within_any(self.workspace, ("/proc", "/sys")):
            raise ConfigError(f"{self.workspace} cannot be a workspace. Name a project with -C.")
        if self.workspace in self._own_real:
            raise ConfigError(
                f"the workspace {self.workspace} is Oarlock's own folder. "
                "Work in another, or move OARLOCK_HOME."
            )
        if self.policy.filesystem.workspace == "read":
            self._show("ro", self.workspace, _READ_ONLY_RUN)
        else:
            self._show("rw", self.workspace, "it is in the workspace")

    def _add_listed(self) -> None:
        files = self.policy.filesystem
        found = [
            (key, path)
            for key in ("write", "read")
            for text in getattr(files, key)
            for path in self._find_listed(key, text)
        ]
        # A link in a folder that an agent can write may have been put there by one.
        untrusted = [self.workspace, *(trace(path)[0] for key, path in found if key == "write")]
        for key, path in found:
            real, links = trace(path)
            if problem := self._listing_fault(real, links, untrusted):
                raise self.policy.error(("filesystem", key), f"{path} {problem}")
            why = self.policy.cite("filesystem", key)
            self.listed.add(real)
            if key == "write":
                self._show("rw", path, why)
            elif self._is_writable(real):
                self._frozen[real] = why
            else:
                self._show("ro", path, why)
        for finder in self._hidden:
            if finder.matches(self.workspace):
                problem = f"{finder.text!r} would hide the workspace; narrow it"
                raise self.policy.error(("filesystem", "hide"), problem)
            if finder.pattern is None and not finder.find():
                self.notices.append(f"{finder.text} ({self._hide_setting}) does not exist yet.")

    def _finder(self, key: str, text: str) -> Finder:
        try:
            finder = Finder(text, self.workspace)
        except ValueError as error:
            raise self.policy.error(("filesystem", key), f"{error}; split it up") from None
        finder.base = self.view.outside(finder.base)
        return finder

    def _find_listed(self, key: str, text: str) -> list[str]:
        found = [path for path in self._finder(key, text).find() if os.path.exists(path)]
        if not found:
            where = self.policy.cite("filesystem", key)
            self.notices.append(f"{text} ({where}) matches nothing, so it has no effect.")
        return found

    def _listing_fault(self, real: str, links: dict[str, str], untrusted: list[str]) -> str:
        if real == "/" or within_any(real, ("/proc", "/dev")):
            return "cannot be shared as a whole or at all; list the folders that are needed"
        if within_any(real, self._own_real) and not within(real, self.workspace):
            return "is among Oarlock's own files, which no sandbox may reach; remove it"
        if not within(real, self.workspace) and any(within_any(p, untrusted) for p in links):
            return f"goes through a link that a sandbox could change; list {real} itself"
        if hider := next((finder for finder in self._hidden if finder.matches(real)), None):
            return f"is hidden by {hider.text!r}; keep one of the two"
        return ""

    def _add_caches(self, folder: str) -> None:
        if within(self.home, self.workspace):
            return  # the real ones are in the workspace
        for name in _CACHES:
            source = os.path.realpath(private_folder(Path(folder, name.replace("/", "-"))))
            why = self.policy.cite("filesystem", "caches")
            self._fixed.setdefault(
                f"{self.home}/{name}", Mount("rw", f"{self.home}/{name}", source, why=why)
            )

    def _add_image(self, root: str) -> None:
        beside = self.policy.file.path.parent if self.policy.file else self.workspace
        image = self.image = os.path.realpath(os.path.join(beside, os.path.expanduser(root)))
        if not any(os.path.lexists(f"{image}/{name}") for name in ("bin", "usr")):
            problem = f"{image} is not an unpacked image; make one with `oarlock sandbox import`"
            raise self.policy.error(("filesystem", "root"), problem)
        for path in ("/etc/resolv.conf", "/etc/hosts"):
            if os.path.exists(path):
                self._fixed[path] = Mount("ro", path, os.path.realpath(path), why="name lookup")
        taken = {*self._fixed, ALIAS, *git.folders(self.workspace)}
        why = self.policy.cite("filesystem", "root")
        self._fixed |= {mount.target: mount for mount in system.image_mounts(image, taken, why)}

    def _add_system(self, environ: Mapping[str, str]) -> None:
        self._offer(system.system_folders(), "it is a system folder")
        writable = [self.workspace, *(m.target for m in self._fixed.values() if m.kind == "rw")]
        toolchains = system.toolchains(environ, self.home, writable)
        self._offer(toolchains, "it belongs to a toolchain on PATH")

    def _offer(self, paths: Iterable[Traced], why: str) -> None:
        """Show each path read-only, unless that would undo something else."""
        for real, links in sorted(paths, key=lambda traced: traced[0]):
            if not (real in self._fixed or self._is_shown(real)):
                if within(self.home, real) or within_any(real, ("/proc", "/dev", *self._own_real)):
                    continue
                if any(finder.matches(real) for finder in self._hidden):
                    continue
                self._fixed[real] = Mount("ro", real, real, why=why)
            self._add_links(links, why)

    def _show(self, kind: str, path: str, why: str) -> None:
        real, links = trace(path)
        self._add_links(links, why)
        self._fixed[real] = Mount(kind, real, real, why=why)

    def _add_links(self, links: dict[str, str], why: str) -> None:
        for link, content in links.items():
            self._fixed.setdefault(link, Mount("link", link, content, why=why))

    def mounts(self) -> list[Mount]:
        """All but the guards, in the order to make them."""
        repository = tuple(self._repository_mounts())
        if self._mounts is None or self._mounts[0] != repository:
            mounts = self._fixed | {mount.target: mount for mount in repository}
            if not any(within(target, ALIAS) for target in mounts):
                mounts[ALIAS] = Mount("link", ALIAS, self.workspace, why="the workspace's alias")
            # Under a mount of the host's own files, a link is there already.
            needed = [
                mount
                for mount in mounts.values()
                if mount.kind != "link" or not _is_bind(_cover(mount.target, mounts))
            ]
            self._mounts = repository, in_order(self._without_links_in_the_way(needed))
        return self._mounts[1]

    def _without_links_in_the_way(self, mounts: list[Mount]) -> list[Mount]:
        """Drop each link that has a mount below it, as /var/tmp has with a workspace in it.

        The mount would otherwise land where the link leads, and no guard names that path.
        """
        parents: set[str] = set()
        for mount in (*self.view.moved(mounts), *self.view.extra):
            parents.update(ancestors(os.path.dirname(mount.target)))
        return [mount for mount in mounts if mount.kind != "link" or mount.target not in parents]

    def _repository_mounts(self) -> Iterator[Mount]:
        folders = git.folders(self.workspace)
        if self.stand_in():
            size, why = self.policy.limits.tmp_bytes, self.policy.cite("filesystem", "git")
            for folder in reversed(folders):
                yield from git.commit_mounts(folder, size, why)
        elif not folders and self.view.at != self.workspace:  # the copy of a linked worktree
            for folder in git.folders(self.view.at)[1:]:
                yield Mount("ro", folder, folder, why=GIT)
        elif folders and not within(folders[-1], self.workspace) and folders[-1] not in self.listed:
            yield Mount("ro", folders[-1], folders[-1], why=GIT)

    def identity(self) -> list[object]:
        """Changes when the last `mounts` would show other files: a bind outlives its name."""
        repository = self._mounts[0] if self._mounts else ()
        sources = (self.workspace, *self.listed, *(m.source for m in repository if m.source))
        return [(path, *os.stat(path)[1:3]) for path in sources if os.path.exists(path)]

    def writable(self) -> dict[str, bool]:
        """For Landlock: each writable root, and whether the policy itself lists it."""
        roots = (m.target for m in self.view.moved(self.mounts()) if m.kind in ("rw", "tmpfs"))
        extra = (mount.target for mount in self.view.extra if mount.kind == "rw")
        paths = ("/dev", "/proc", *roots, *extra)
        return {path: path in self.listed for path in paths}

    def stand_in(self) -> str | None:
        """The git folder that a private one stands in for, if any."""
        if self.policy.filesystem.git == "commit" and f"{self.workspace}/.git" not in self.listed:
            return next(iter(git.folders(self.workspace)), None)
        return None

    # What guards it

    def _standing_guards(self) -> Iterator[Mount]:
        for path in self._own:
            if self._is_writable(os.path.realpath(path)):
                private_folder(Path(path))  # or a sandbox could make it first, and fill it
            yield from self._guard("hide", path, _OWN)
        for path in filter(os.path.lexists, self._own_files):
            yield from self._guard("hide", path, _OWN)
        if self.policy.file:
            yield from self._guard("freeze", str(self.policy.file.path), _POLICY_FILE)
        for path, why in self._frozen.items():
            yield from self._guard("freeze", path, why)
        for name in system.CREDENTIALS:
            if os.path.exists(path := f"{self.home}/{name}") and trace(path)[0] not in self.listed:
                yield from self._guard("hide", path, "it holds credentials")
        if os.geteuid() == 0:  # which owns these, and could chmod them
            yield from (
                Mount("freeze", m.target, why="root owns it")
                for m in self.mounts()
                if m.kind == "device"
            )
        if not self.policy.filesystem.root:
            for path in set(system.private_system_files()) - self.listed:
                yield Mount("hide", path, why="only its owner may read it")

    def guards(self) -> list[Mount]:
        """The guards for what is on the disk now, in the order to make them."""
        wanted = list(self._protected)
        stand_in = self.stand_in()
        for path in self._pointers:
            if path != stand_in and path not in self.listed and os.path.lexists(path):
                wanted += self._guard("freeze", path, GIT)
        for finder in self._hidden:
            why = f"it matches {finder.text!r}, {self._hide_setting}"
            for path in finder.find():
                wanted += self._guard("hide", path, why, pin=not finder.by_name_alone)
            for folder in self._unsearched(finder):
                why = f"it cannot be searched for {finder.text!r}, {self._hide_setting}"
                wanted += self._guard("hide", folder, why)
        if self._guards[0] != wanted:
            self._guards = wanted, _without_overlap(wanted, self.workspace)
        return self._guards[1]

    def _unsearched(self, finder: Finder) -> list[str]:
        """Return the folders to guard whole, because the finder could not look into them."""
        for folder in finder.closed:
            if within(self.workspace, folder):
                raise SandboxError(
                    f"the sandbox cannot guard {finder.text!r}, because {folder} cannot be listed. "
                    "Nothing was run. Make that folder readable, or narrow the pattern."
                )
        return finder.closed

    @cached_property
    def _hide_setting(self) -> str:
        return self.policy.cite("filesystem", "hide")

    @property
    def scans(self) -> bool:
        """Whether `guards` walks a tree, and so belongs in a thread."""
        return any(finder.pattern for finder in self._hidden)

    def _guard(self, kind: str, path: str, why: str, pin: bool = True) -> Iterator[Mount]:
        try:
            real, links = trace(self.view.outside(path))
            real = self.view.outside(real)
        except OSError:  # a loop of links leads to nothing that needs a guard
            return
        for step in (*links, real):
            for folder in ancestors(step) if pin else ():
                movable = folder != real and _cover(folder, self._fixed).target != folder
                if movable and self._is_writable(folder):
                    yield Mount("pin", folder, why=why)
        needed = self._is_writable(real) if kind == "freeze" else self._is_shown(real)
        if needed and os.path.exists(real) and not (links and within(self.workspace, real)):
            yield Mount(kind, real, why=why)

    # Questions

    def _is_shown(self, path: str) -> bool:
        return _is_bind(cover := _cover(path, self._fixed)) and cover.source == cover.target

    def _is_writable(self, path: str) -> bool:
        return self._is_shown(path) and _cover(path, self._fixed).kind == "rw"

    def is_protected(self, path: str) -> bool:
        return any(finder.matches(path) for finder in self._protect)

    def real_path(self, path: str) -> str:
        """Where on the host `path` leads. Links that a sandbox cannot see are not given away."""
        path = in_workspace(os.path.join(self.view.start, path), self.view.at)
        path = self.view.outside(os.path.normpath(path))
        try:
            links = trace(path)[1]
        except OSError:
            return path
        unseen = [link for link in links if link not in self._fixed and not self._is_shown(link)]
        return unseen[0] if unseen else os.path.realpath(path)

    def judge(self) -> Callable[[str], PathAccess]:
        """A function from a real path to what a sandbox made now could do there."""
        layout = {m.target: m for m in (*self.mounts(), *self.guards()) if m.kind != "pin"}

        def verdict(path: str) -> PathAccess:
            cover = _cover(path, layout)
            if hider := next((finder for finder in self._hidden if finder.matches(path)), None):
                return PathAccess("hidden", f"it matches {hider.text!r}, {self._hide_setting}")
            if self.is_protected(path):
                return PathAccess("read", _PROTECTED)
            if within_any(path, self._own_real) and not _is_bind(cover):
                return PathAccess("hidden", _OWN)
            if within_any(path, system.DEVICES) or cover.kind == "rw":
                return PathAccess("write", cover.why)
            if cover.kind in _ACCESS:
                return PathAccess(_ACCESS[cover.kind], cover.why)
            if cover.kind == "none":
                return PathAccess("unseen", "it is outside the workspace and the system folders")
            return PathAccess("private", cover.why)

        return verdict


def _home(environ: Mapping[str, str]) -> str:
    home = os.path.realpath(environ.get("HOME") or os.path.expanduser("~"))
    unfit = home == "/" or within_any(home, (*system.SYSTEM_FOLDERS, "/dev", "/proc"))
    return "/home/sandbox" if unfit else home


def _cover(path: str, mounts: dict[str, Mount]) -> Mount:
    """The mount that `path` lies on."""
    for folder in ancestors(path):
        if (mount := mounts.get(folder)) and mount.kind != "link":
            return mount
    return Mount("none", "/")


def _is_bind(mount: Mount) -> bool:
    return mount.kind in ("ro", "rw")


def _without_overlap(guards: Iterable[Mount], workspace: str) -> list[Mount]:
    """One guard a path, the strictest, and none that a guard above makes pointless."""
    strictness = {"pin": 0, "freeze": 1, "hide": 2}
    chosen = {g.target: g for g in sorted(guards, key=lambda guard: strictness[guard.kind])}
    wide = {t: g for t, g in chosen.items() if g.kind != "pin" and not within(workspace, t)}
    return in_order(
        guard
        for guard in chosen.values()
        if strictness.get(_cover(os.path.dirname(guard.target), wide).kind, -1)
        < max(strictness[guard.kind], 1)
    )
