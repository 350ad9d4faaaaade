"""The parts of the host that every sandbox sees: the system, and the toolchains on PATH."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from glob import glob

from ..paths import Traced, trace, within, within_any
from .mount import Mount

SYSTEM_FOLDERS = (
    *("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"),
    *("/nix/store", "/gnu/store"),
)
DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty"))
# Below the home folder. Hidden when a wider mount, such as a workspace, would show them.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials"),
    *(".npmrc", ".pypirc", ".cargo/credentials.toml", ".cargo/credentials", ".password-store"),
    *(".config/gh", ".config/gcloud", ".local/share/keyrings", ".cache/huggingface/token"),
)

_STANDARD_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/var/tmp": "/tmp",
}
# What an installation keeps beside its bin folder. Anything else there may be private.
_PREFIX_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"),
    *("conda-meta", "ssl"),
)
_WHOLE_PREFIX_MARKS = ("pkg/tool", "jmods", "lib/modules")  # Go and Java


def kernel_mounts(size: int) -> list[Mount]:
    why = "every sandbox has it"
    return [
        Mount("proc", "/proc", why=why),
        Mount("devpts", "/dev/pts", why=why),
        Mount("tmpfs", "/dev/shm", size=size, why="private to this sandbox"),
        Mount("tmpfs", "/tmp", size=size, why="private to this sandbox"),
        *(Mount("device", path, path, why=why) for path in DEVICES if os.path.exists(path)),
        *(Mount("link", path, content, why=why) for path, content in _STANDARD_LINKS.items()),
    ]


def image_mounts(image: str, taken: set[str], why: str, folder: str = "") -> Iterator[Mount]:
    """An image's files, leaving room for the mount points in `taken`."""
    with os.scandir(image + folder) as entries:
        listed = [entry for entry in entries if f"{folder}/{entry.name}" not in taken]
    for entry in listed:
        target = f"{folder}/{entry.name}"
        if target in ("/dev", "/sys", "/run"):
            continue
        if any(within(path, target) for path in taken):
            if entry.is_dir(follow_symlinks=False):
                yield from image_mounts(image, taken, why, target)
        elif entry.is_symlink():
            yield Mount("link", target, os.readlink(entry), why=why)
        elif entry.is_dir() or entry.is_file():
            yield Mount("ro", target, entry.path, why=why)


@cache
def private_system_files() -> list[str]:
    """What in /etc only its owner or group may read. Root owns it, with no capability."""
    found, waiting = [], [os.path.realpath("/etc")]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    continue
                if not entry.stat().st_mode & stat.S_IROTH:
                    found += [entry.path] if os.access(entry, os.R_OK) else []
                elif entry.is_dir():
                    waiting.append(entry.path)
    return found


def _traced(paths: Iterable[str]) -> list[Traced]:
    return [trace(path) for path in sorted(set(paths)) if os.path.exists(path)]


def system_folders() -> list[Traced]:
    return _traced((*SYSTEM_FOLDERS, "/sys/devices/system/cpu", "/etc/resolv.conf"))


def toolchains(environ: Mapping[str, str], home: str, writable: list[str]) -> Iterator[Traced]:
    """What the programs on PATH need. `writable` starts with the workspace."""
    rustup = environ.get("RUSTUP_HOME", f"{home}/.rustup")
    for folder in map(os.path.normpath, environ.get("PATH", os.defpath).split(":")):
        if os.path.isabs(folder) and not within_any(folder, writable) and os.path.isdir(folder):
            yield from _needs_of(folder, os.stat(folder).st_mtime_ns, home, rustup)
    for link in (f"{writable[0]}/.venv/bin/python", f"{writable[0]}/venv/bin/python"):
        # An agent can make this link, so follow it only to what really is a Python.
        prefix = (
            os.path.dirname(os.path.dirname(os.path.realpath(link))) if os.path.exists(link) else ""
        )
        if prefix and glob("lib/python3*/os.py", root_dir=prefix):
            yield from _traced(
                [*_installation(f"{prefix}/bin", home), *_python_on_the_way(link, prefix)]
            )


@lru_cache
def _needs_of(folder: str, changed: int, home: str, rustup: str) -> list[Traced]:
    if within_any(os.path.realpath(folder), SYSTEM_FOLDERS) and "/local/" not in folder:
        return _traced([folder])
    paths = [*_installation(folder, home), *[rustup] * os.path.exists(f"{folder}/rustup")]
    # pipx, uv and venvs put links on PATH, and the programs elsewhere.
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for link in [entry.path for entry in entries if entry.is_symlink()]:
            paths += _link_target(link, home)
    return _traced(paths)


def _python_on_the_way(link: str, prefix: str) -> Iterator[str]:
    """The path that a venv names its Python by, if that leads into `prefix`."""
    while os.path.islink(link):
        link = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        if within(os.path.realpath(link), prefix):
            yield link


def _link_target(link: str, home: str) -> Iterator[str]:
    target = os.path.realpath(link)
    if not (os.path.isfile(target) and os.access(target, os.X_OK)):
        return
    yield link
    folder = os.path.dirname(target)
    if os.path.basename(folder) == "bin" and not within_any(folder, SYSTEM_FOLDERS):
        yield from _installation(folder, home)
        if os.path.islink(python := f"{folder}/python") and os.path.dirname(link) != folder:
            yield from _link_target(python, home)


def _installation(folder: str, home: str) -> Iterator[str]:
    prefix, name = os.path.split(folder)
    yield folder
    if prefix == f"{home}/.local":
        yield f"{prefix}/lib"
    elif prefix in (home, "/"):
        return
    elif within(prefix, "/opt") and prefix != "/opt":
        yield "/".join(prefix.split("/")[:3])
    elif name == "shims" or any(os.path.exists(f"{prefix}/{m}") for m in _WHOLE_PREFIX_MARKS):
        yield prefix  # shims are a version manager's: pyenv, rbenv, asdf, mise
    elif name in ("bin", "sbin"):
        yield from (f"{prefix}/{part}" for part in _PREFIX_PARTS)
