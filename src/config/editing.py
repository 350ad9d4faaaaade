"""Changing a config.toml. Comments and layout stay."""

from __future__ import annotations

import copy
import stat
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from ..base.errors import ConfigError, suggest
from ..base.files import write_atomically
from ..base.folders import Folders
from ..base.locks import locked_folder
from ..base.tomlfile import TomlFile
from ..base.userfile import encoding_of
from .layers import merge
from .settings import Settings, checked, layered, may_exist


def preview(folders: Folders, additions: dict[str, Any]) -> Settings:
    """The settings outside any project, as they would be with `additions`. Raises ConfigError."""
    path = folders.config / "config.toml"
    old = TomlFile(path, None if may_exist(path) else b"")
    return layered(folders, None, TomlFile(path, _with(old, additions)))


def add(folders: Folders, additions: dict[str, Any]) -> bool:
    """To the user's file. No value is replaced. False if it had one for all of them already."""
    with locked_folder(folders.config):
        new: TomlFile = preview(folders, additions).files[0]
        exists = new.path.exists()
        if new.content == (new.path.read_bytes() if exists else b""):
            return False
        mode = stat.S_IMODE(new.path.stat().st_mode) if exists else 0o600
        write_atomically(new.path, new.content, mode)
    return True


def change(path: Path, edit: Callable[[TomlFile], bytes], mode: int = 0o600) -> bool:
    """`edit` is one of `adding`, `removing` and `listing`. `mode` is for a file that is new."""
    with locked_folder(path.parent):
        old = TomlFile(path, None if may_exist(path) else b"")
        checked(old)
        checked(new := TomlFile(path, edit(old)))
        if new.content != old.content:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else mode
            write_atomically(path, new.content, mode)
    return new.content != old.content


def adding(table: str, name: str, content: dict[str, Any]) -> Callable[[TomlFile], bytes]:
    def edit(file: TomlFile) -> bytes:
        if name in file.data.get(table, {}):
            raise ConfigError(f"{file.path} has [{table}.{name}] already. Remove it first.")
        return _with(file, {table: {name: content}})

    return edit


def removing(table: str, name: str) -> Callable[[TomlFile], bytes]:
    def edit(file: TomlFile) -> bytes:
        if name not in (names := file.data.get(table, {})):
            raise ConfigError(f"{file.path} has no [{table}.{name}]; {suggest(name, names)}")
        return _edited(file, lambda document: document[table].pop(name))

    return edit


def listing(key: str, drop: Callable[[str], bool], add: str = "") -> Callable[[TomlFile], bytes]:
    """For a list at the top. `add` stays where it is, if it is there."""

    def alter(document: Any) -> None:
        items = document[key]
        for index in reversed(range(len(items))):
            if items[index] != add and drop(str(items[index])):
                del items[index]
        if add and add not in items:
            items.append(add)

    def edit(file: TomlFile) -> bytes:
        return (
            _edited(file, alter) if key in file.data else _with(file, {key: [add]} if add else {})
        )

    return edit


def _edited(file: TomlFile, alter: Callable[[Any], object]) -> bytes:
    def filled(data: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in data.items() if value != {}}

    alter(wanted := copy.deepcopy(file.data))
    if wanted == file.data:
        return file.content
    try:
        alter(document := tomlkit.parse(file.text))
        if filled(tomllib.loads(result := document.as_string())) == filled(wanted):
            return _encoded(result, file)
    except (TOMLKitError, ValueError):
        pass
    raise ConfigError(f"cannot change {file.path} as it is laid out. Edit it by hand.")


def _encoded(text: str, like: TomlFile) -> bytes:
    """Encode `text` with the encoding and the line endings that the file `like` has."""
    encoding = encoding_of(like.content)
    original = like.content.decode(encoding)
    ending = next((end for end in ("\r\n", "\r") if end in original), "\n")
    return text.replace("\n", ending).encode(encoding)


def _with(file: TomlFile, additions: dict[str, Any]) -> bytes:
    if (wanted := merge(additions, file.data)) == file.data:
        return file.content
    missing = _missing(additions, file.data)
    # At the very top, a key cannot come between a comment and the table that it is about.
    head = tomlkit.dumps({k: v for k, v in missing.items() if not isinstance(v, dict)})
    tables = {k: v for k, v in missing.items() if isinstance(v, dict)}
    for at_end in (True, False):
        try:
            body = _extended(file.text, tables, at_end)
            result = head + "\n" * bool(head and body and not body.startswith("\n")) + body
            if tomllib.loads(result) == wanted:
                return _encoded(result, file)
        except (TOMLKitError, ValueError):
            pass
    raise ConfigError(
        f"cannot add to {file.path} as it is laid out, so it is unchanged. "
        "Write each table under a [header] of its own."
    )


def _missing(additions: dict[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    missing = {}
    for name, value in additions.items():
        if name not in present:
            missing[name] = value
        elif isinstance(value, dict) and isinstance(present[name], dict):
            missing |= {name: below} if (below := _missing(value, present[name])) else {}
    return missing


def _extended(text: str, tables: dict[str, Any], at_end: bool) -> str:
    """New tables go `at_end`, which an inline table does not allow, or else into their parents."""

    def insert(table: Any, additions: dict[str, Any]) -> dict[str, Any]:
        left: dict[str, Any] = {}
        for name, value in additions.items():
            if name in table:
                left |= {name: below} if (below := insert(table[name], value)) else {}
            elif at_end and isinstance(value, dict):
                left[name] = value
            else:
                table[name] = value
        return left

    document = tomlkit.parse(text + "\n" * bool(text and not text.endswith("\n")))
    left = insert(document, tables)
    text = document.as_string()
    return text + "\n" * bool(left and text and not text.endswith("\n\n")) + tomlkit.dumps(left)
