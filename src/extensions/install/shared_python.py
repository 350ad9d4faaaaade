"""Making the venv that every sandbox gets. It is put in place only once it has been checked."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from packaging.utils import canonicalize_name

from ...base.errors import ConfigError, OarlockError, StoreError
from ...base.folders import Folders
from ...base.locks import locked_folder
from ...base.text import count, one_line
from ...base.userfile import decode_prose, read_bytes
from ...workspace.fs import remove_tree
from ..mounts import python_link
from .packages import run

PINS = Path(__file__).with_name("python_pins.txt")
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)\s*==\s*(\d[\w.!+-]*)", re.ASCII)
_UNCHANGED = "The shared Python is as it was."
_RECORD = "pins.json"
# It runs in the venv: each package is there in its version, has all its files, and imports.
_CHECK = """
import importlib, importlib.metadata as metadata, json, os, sys
for name, version in json.loads(sys.argv[1]).items():
    package = metadata.distribution(name)
    if package.version != version:
        sys.exit(f"{name} is {package.version}, not {version}")
    files = [line.rsplit(",", 2)[0].strip('"') for line in package.read_text("RECORD").splitlines()]
    for file in files:
        if not (file.endswith(".pyc") or os.path.lexists(package.locate_file(file))):
            sys.exit(f"{name} has lost {file}")
    tops = [file.split("/")[0] for file in files if file.split("/")[1:] == ["__init__.py"]]
    tops = [name.replace("-", "_")] if name.replace("-", "_") + ".py" in files else tops
    for top in sorted(tops, key=lambda top: (top != name.replace("-", "_"), top[0] == "_"))[:1]:
        importlib.import_module(top)
"""
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*/bin/python[\d.]*\n")
_ANYWHERE = b"""#!/bin/sh\n'''exec' "$(dirname -- "$0")/python" "$0" "$@"\n' '''\n"""


def read_pins(path: Path) -> dict[str, str]:
    """Raises ConfigError."""
    text = decode_prose(read_bytes(path))  # only a comment can have more than ASCII
    pins: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if line := line.partition("#")[0].strip():
            if not (pin := _PIN.fullmatch(line)):
                raise ConfigError(f"{path}:{number}: this is not pinned. Write NAME==VERSION.")
            if pins.setdefault(canonicalize_name(pin[1]), pin[2]) != pin[2]:
                raise ConfigError(f"{path}:{number}: {pin[1]} has two versions. Keep one.")
    if not pins:
        raise ConfigError(f"{path} lists nothing. Write NAME==VERSION, one a line.")
    return pins


def set_up(
    folders: Folders, pins: dict[str, str], notify: Callable[[str], None]
) -> tuple[Path, bool]:
    """The venv, and whether it is new. Raises OarlockError."""
    link = python_link(folders)
    with locked_folder(link.parent):
        current = link.resolve()
        if _recorded(current) == pins:
            if not (fault := _fault(current, pins)):
                return current, False
            notify(f"The shared Python is damaged: {fault}")
        notify(f"Installing {count(len(pins), 'package')}.")
        venv = link.with_name(f"venv-{os.urandom(4).hex()}")
        try:
            _build(venv, pins)
            (draft := venv / "link").symlink_to(venv.name)
            draft.replace(link)
        except BaseException as error:
            remove_tree(venv)
            if isinstance(error, OSError):
                raise StoreError(f"cannot make {venv}: {error.strerror}. {_UNCHANGED}") from None
            raise
        for old in link.parent.glob("venv-*"):
            if old.name not in (venv.name, current.name):  # a live session may have that one
                remove_tree(old)
        return venv, True


def _recorded(venv: Path) -> object:
    try:
        return json.loads((venv / _RECORD).read_bytes())
    except (OSError, ValueError):
        return None


def _build(venv: Path, pins: dict[str, str]) -> None:
    # By its real path, so that a sandbox needs no link on the way to it.
    base = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    run([base, "-I", "-m", "venv", "--without-pip", str(venv)], _UNCHANGED)
    wanted = [f"{name}=={version}" for name, version in pins.items()]
    run([*_pip(venv, "install"), "-q", "--no-deps", "--only-binary", ":all:", *wanted], _UNCHANGED)
    for script in (venv / "bin").iterdir():  # in a sandbox the venv has another path
        if not script.is_symlink() and (first := _SHEBANG.match(data := script.read_bytes())):
            script.write_bytes(_ANYWHERE + data[first.end() :])
    if fault := _fault(venv, pins):
        raise OarlockError(f"the new venv failed its check: {fault}\nMend the list. {_UNCHANGED}")
    (venv / _RECORD).write_text(json.dumps(pins))


def _pip(venv: Path, verb: str) -> list[str]:
    python = str(venv / "bin" / "python")
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", python, verb]
    if shutil.which("uv"):
        compiled = ["--compile-bytecode"] * (verb == "install")  # no sandbox can write any
        return ["uv", "pip", verb, "--python", python, *compiled]
    raise OarlockError("there is neither pip beside Oarlock nor uv on PATH. Install one of them.")


def _fault(venv: Path, pins: dict[str, str]) -> str:
    own = [str(venv / "bin" / "python"), "-I", "-c", _CHECK, json.dumps(pins)]
    for words in (_pip(venv, "check"), own):
        try:
            done = subprocess.run(words, cwd="/", capture_output=True, check=False)
        except OSError as error:
            return f"cannot run {words[0]}: {error.strerror}"
        if done.returncode:
            lines = (done.stderr + done.stdout).decode(errors="replace").strip().splitlines()
            return one_line("".join(lines[-1:]), 300) or f"it exited with {done.returncode}"
    return ""
