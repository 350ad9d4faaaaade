"""This module keeps auth.json, which holds the keys that `oarlock auth login` stores.

The file has the form `{"NAME": {"key": "…"}}`, where NAME is a provider or `tavily`. If it is
malformed, every function that reads it raises ConfigError.
"""

from __future__ import annotations

import json
from pathlib import Path

from ..base.errors import ConfigError
from ..base.files import write_atomically
from ..base.folders import Folders
from ..base.locks import locked_folder
from ..base.userfile import parse_json, read_text
from ..core.messages import Json
from .keys import header_value


def auth_path(folders: Folders) -> Path:
    return folders.config / "auth.json"


def stored_key(folders: Folders, name: str) -> str | None:
    return stored_keys(folders).get(name)


def stored_keys(folders: Folders) -> dict[str, str]:
    path = auth_path(folders)
    return {name: _key_in(entry, name, path) for name, entry in _read(path).items()}


def store_key(folders: Folders, name: str, key: str) -> None:
    """Store `key`. Raises ConfigError if it cannot be a key, and StoreError."""
    key = header_value(key, "the key")
    if not key:
        raise ConfigError("the key is empty, so nothing was stored. Give it again.")
    path = auth_path(folders)
    with locked_folder(folders.config):
        entries = _read(path)
        entries[name] = {"key": key}
        _write(path, entries)


def remove_key(folders: Folders, name: str) -> bool:
    """Remove a stored key. Return False if there was none."""
    path = auth_path(folders)
    with locked_folder(folders.config):
        entries = _read(path)
        if name not in entries:
            return False
        del entries[name]
        _write(path, entries)
    return True


def _key_in(entry: object, name: str, path: Path) -> str:
    key = entry.get("key") if isinstance(entry, dict) else entry
    if not isinstance(key, str) or not key.strip():
        raise ConfigError(f"{path}: {name}: there is no key. Run `oarlock auth login {name}`.")
    return header_value(key, f"{path}: {name}: the key")


def _read(path: Path) -> Json:
    text = read_text(path, missing_ok=True)
    if not text.strip():
        return {}
    entries = parse_json(text, path)
    if not isinstance(entries, dict):
        raise ConfigError(f'{path} is not a table. Write it like {{"openai": {{"key": "…"}}}}.')
    return entries


def _write(path: Path, entries: Json) -> None:
    write_atomically(path, f"{json.dumps(entries, indent=2)}\n".encode())
