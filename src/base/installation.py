"""This module knows how Oarlock was installed, and so which command adds to it or upgrades it.

Oarlock is installed from a clone, so no command here may ask an index for it. The installer is
`uv tool`, pipx, or pip or uv in a plain venv.
"""

from __future__ import annotations

import importlib.util
import shlex
import shutil
import sys
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from .errors import ConfigError


def is_uv_tool() -> bool:
    return _receipt().is_file()


def extra_command(extra: str) -> str:
    """Return the shell command that adds one of Oarlock's extras and keeps all else."""
    if is_uv_tool():
        return shlex.join(uv_tool_install(uv_tool_requirements(extra)))
    # The installed Oarlock satisfies this, so only the extra's packages are fetched.
    return shlex.join(venv_words("install", [f"oarlock[{extra}]"]))


def upgrade_command() -> str:
    """Return the shell command that installs Oarlock again from its clone."""
    if is_uv_tool():
        return "uv tool upgrade --reinstall oarlock  # after `git pull` in Oarlock's clone"
    # This serves pipx too, whose own `reinstall` would drop the extras that were added later.
    install = shlex.join(venv_words("install", ["--upgrade", "."]))
    return f"{install}  # in Oarlock's clone, after `git pull`"


def venv_words(verb: str, requirements: Sequence[str]) -> list[str]:
    if importlib.util.find_spec("pip") is None and shutil.which("uv"):
        return ["uv", "pip", verb, "--python", sys.executable, *requirements]
    return [sys.executable, "-m", "pip", verb, *requirements]


def uv_tool_requirements(extra: str = "") -> dict[str, list[str]]:
    """Return the words that `uv tool install` was given for each package, by its name.

    With `extra`, Oarlock's own requirement gains that extra.
    """
    entries = {"oarlock": {"name": "oarlock"}}
    for entry in _tool().get("requirements", []):
        entries[entry["name"]] = entry
    own: dict[str, Any] = entries["oarlock"]
    if extra and extra not in own.get("extras", []):
        own["extras"] = [*own.get("extras", []), extra]
    return {name: list(_as_given(entry)) for name, entry in entries.items()}


def uv_tool_install(requirements: dict[str, list[str]]) -> list[str]:
    """Return the command for exactly these packages, with the Python and indexes used before."""
    tool = _tool()
    words = ["uv", "tool", "install", *requirements["oarlock"]]
    for name, (*editable, text) in requirements.items():
        if name != "oarlock":
            words += ["--with-editable" if editable else "--with", text]
    if "python" in tool:
        words += ["--python", tool["python"]]
    return words + _options(tool.get("options", {}))


def _receipt() -> Path:
    return Path(sys.prefix, "uv-receipt.toml")


def _tool() -> dict[str, Any]:
    try:
        return dict(tomllib.loads(_receipt().read_text("utf-8"))["tool"]) if is_uv_tool() else {}
    except (OSError, ValueError, KeyError) as error:
        raise ConfigError(f"cannot read {_receipt()}: {error}. Install Oarlock again.") from None


def _as_given(entry: dict[str, Any]) -> Iterator[str]:
    extras = ",".join(entry.get("extras", []))
    name = entry["name"] + f"[{extras}]" * bool(extras)
    if "editable" in entry:
        yield "--editable"
    if path := entry.get("editable") or entry.get("directory") or entry.get("path"):
        yield f"{name} @ {Path(path).absolute().as_uri()}"
    elif "git" in entry:
        url, _, query = entry["git"].partition("#")[0].partition("?")
        fields = dict(parse_qsl(query))
        at = "".join(f"@{fields.pop(key)}" for key in ("rev", "tag", "branch") if key in fields)
        yield f"{name} @ git+{url}{at}" + f"#{urlencode(fields)}" * bool(fields)
    elif "url" in entry:
        yield f"{name} @ {entry['url']}"
    else:
        yield name + entry.get("specifier", "")


def _options(options: dict[str, Any]) -> list[str]:
    """Those that say where packages come from."""
    words = ["--no-index"] * bool(options.get("no-index"))
    for link in options.get("find-links", []):
        words += ["--find-links", link]
    for index in options.get("index", []):
        words += ["--default-index" if index.get("default") else "--index", index["url"]]
    return words + (["--index-url", options["index-url"]] if "index-url" in options else [])
