"""This module reads several TOML files as one, and finds which of them a key came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..base.tomlfile import TomlFile
    from ..base.userfile import Key


class KeyProblem(NamedTuple):
    """This is a mistake in a configuration: the key that it is at, and what to tell the user."""

    key: Key
    text: str


def merged(files: Sequence[TomlFile]) -> dict[str, Any]:
    """Merge the files' tables key by key. For any other value, the later file wins."""
    result: dict[str, Any] = {}
    for file in files:
        result = merge(result, file.data)
    return result


def merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    # The keys of `upper` go last, so that they win over header names that differ only in case.
    result = {name: value for name, value in lower.items() if name not in upper}
    for name, value in upper.items():
        if isinstance(value, dict) and isinstance(lower.get(name), dict):
            result[name] = merge(lower[name], value)
        else:
            result[name] = value
    return result


def origin(files: Sequence[TomlFile], key: Key) -> TomlFile:
    """Return the file whose value for `key` counts, or else the one that comes nearest to it."""
    return max(reversed(files), key=lambda file: _parts_present(file.data, key))


def _parts_present(data: Any, key: Key) -> int:
    """Count how many of the leading parts of `key` are in `data`."""
    for count, part in enumerate(key):
        if not isinstance(data, dict) or part not in data:
            return count
        data = data[part]
    return len(key)
