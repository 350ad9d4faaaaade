"""This module saves the spec that `oarlock repo refine` makes."""

from __future__ import annotations

from pathlib import Path

from ..base.errors import ConfigError


def save_spec(path: Path, text: str) -> None:
    """Write a new file. One that exists is never replaced, and is an error if it differs."""
    try:
        if path.is_file() and path.read_bytes() == text.encode():
            return
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(
            f"cannot write {path}: {error.strerror}. The spec is kept: choose another --out."
        ) from None
