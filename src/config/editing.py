"""This module changes a config.toml, and keeps its comments, layout and encoding.

tomlkit makes each change. Its result is then read back with tomllib and compared with the data
that was wanted, so a layout that tomlkit gets wrong gives an error and leaves the file as it was.
"""

from __future__ import annotations

import copy
import stat
import tomllib
from collections.abc import Callable
from contextlib import suppress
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
from .locations import may_exist, user_config
from .settings import Settings, load_layer, load_layers

Table = dict[str, Any]
Edit = Callable[[TomlFile], bytes]  # returns the file's new content

_PRIVATE_MODE = 0o600


def preview(folders: Folders, additions: Table) -> Settings:
    """Return the settings outside any project, as `add` would leave them. Raises ConfigError."""
    old = _read_or_empty(user_config(folders))
    new = TomlFile(old.path, _with_additions(old, additions))
    return load_layers(folders, project=None, own=new)


def add(folders: Folders, additions: Table) -> bool:
    """Add to the user's file, without replacing any value. Return whether the file changed."""
    with locked_folder(folders.config):
        new: TomlFile = preview(folders, additions).files[0]
        old_content = new.path.read_bytes() if new.path.exists() else b""
        if new.content == old_content:
            return False
        _save(new, _PRIVATE_MODE)
    return True


def change(path: Path, edit: Edit, mode: int = _PRIVATE_MODE) -> bool:
    """Apply `edit`, and return whether the file changed. A file that is new gets `mode`."""
    with locked_folder(path.parent):
        old = _read_or_empty(path)
        load_layer(old)
        new = TomlFile(path, edit(old))
        load_layer(new)
        if new.content == old.content:
            return False
        _save(new, mode)
    return True


def table_addition(table: str, name: str, content: Table) -> Edit:
    """Return an edit that adds the table [table.name]."""

    def edit(file: TomlFile) -> bytes:
        if name in file.data.get(table, {}):
            raise ConfigError(f"{file.path} has [{table}.{name}] already. Remove it first.")
        return _with_additions(file, {table: {name: content}})

    return edit


def table_removal(table: str, name: str) -> Edit:
    """Return an edit that removes the table [table.name]."""

    def edit(file: TomlFile) -> bytes:
        names = file.data.get(table, {})
        if name not in names:
            raise ConfigError(f"{file.path} has no [{table}.{name}]; {suggest(name, names)}")
        return _altered(file, lambda document: document[table].pop(name))

    return edit


def list_edit(key: str, drop: Callable[[str], bool], add: str = "") -> Edit:
    """Return an edit that drops items from the top-level list `key`, and appends `add` to it.

    If the list has `add` already, that stays where it is.
    """

    def alter(document: Any) -> None:
        items = document[key]
        for index in reversed(range(len(items))):
            if items[index] != add and drop(str(items[index])):
                del items[index]
        if add and add not in items:
            items.append(add)

    def edit(file: TomlFile) -> bytes:
        if key in file.data:
            return _altered(file, alter)
        if add:
            return _with_additions(file, {key: [add]})
        return file.content

    return edit


def _read_or_empty(path: Path) -> TomlFile:
    if may_exist(path):
        return TomlFile(path)
    return TomlFile(path, b"")


def _save(file: TomlFile, mode_if_new: int) -> None:
    mode = mode_if_new
    if file.path.exists():
        mode = stat.S_IMODE(file.path.stat().st_mode)
    write_atomically(file.path, file.content, mode)


def _encoded(text: str, like: TomlFile) -> bytes:
    """Encode `text` with the encoding and the line endings that the file `like` has."""
    encoding = encoding_of(like.content)
    original = like.content.decode(encoding)
    if "\r\n" in original:
        text = text.replace("\n", "\r\n")
    elif "\r" in original:
        text = text.replace("\n", "\r")
    return text.encode(encoding)


def _altered(file: TomlFile, alter: Callable[[Any], object]) -> bytes:
    """Return the file's content after `alter`, which works on plain data and on tomlkit's."""
    wanted = copy.deepcopy(file.data)
    alter(wanted)
    if wanted == file.data:
        return file.content
    with suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(file.text)
        alter(document)
        text = document.as_string()
        if _without_empty_tables(tomllib.loads(text)) == _without_empty_tables(wanted):
            return _encoded(text, like=file)
    raise ConfigError(f"cannot change {file.path} as it is laid out. Edit it by hand.")


def _without_empty_tables(data: Table) -> Table:
    return {name: value for name, value in data.items() if value != {}}


def _with_additions(file: TomlFile, additions: Table) -> bytes:
    """Return the file's content with those of `additions` that it has no value for."""
    wanted = merge(additions, file.data)
    if wanted == file.data:
        return file.content
    missing = _missing(additions, file.data)
    tables = {name: value for name, value in missing.items() if isinstance(value, dict)}
    plain_values = {name: value for name, value in missing.items() if name not in tables}
    # New tables read best at the end of the file, but an inline table cannot be extended there.
    for at_end in (True, False):
        with suppress(TOMLKitError, ValueError):
            text = _prepended(plain_values, _with_tables(file.text, tables, at_end))
            if tomllib.loads(text) == wanted:
                return _encoded(text, like=file)
    raise ConfigError(
        f"cannot add to {file.path} as it is laid out, so it is unchanged. "
        "Write each table under a [header] of its own."
    )


def _missing(additions: Table, present: Table) -> Table:
    missing = {}
    for name, value in additions.items():
        if name not in present:
            missing[name] = value
        elif isinstance(value, dict) and isinstance(present[name], dict):
            missing_inside = _missing(value, present[name])
            if missing_inside:
                missing[name] = missing_inside
    return missing


def _prepended(values: Table, text: str) -> str:
    """Put `values` at the very top, where they cannot separate a comment from its table."""
    head = tomlkit.dumps(values)
    if head and text and not text.startswith("\n"):
        head += "\n"
    return head + text


def _with_tables(text: str, tables: Table, at_end: bool) -> str:
    """Add `tables` to `text`. New ones go at its end, or else inside their parents."""
    if text and not text.endswith("\n"):
        text += "\n"
    document = tomlkit.parse(text)
    for_the_end = _insert(document, tables, at_end)
    text = document.as_string()
    if for_the_end and text and not text.endswith("\n\n"):
        text += "\n"
    return text + tomlkit.dumps(for_the_end)


def _insert(table: Any, additions: Table, at_end: bool) -> Table:
    """Insert `additions` into a tomlkit table. Return those that are left for the file's end."""
    for_the_end: Table = {}
    for name, value in additions.items():
        if name in table:
            left_inside = _insert(table[name], value, at_end)
            if left_inside:
                for_the_end[name] = left_inside
        elif at_end and isinstance(value, dict):
            for_the_end[name] = value
        else:
            table[name] = value
    return for_the_end
