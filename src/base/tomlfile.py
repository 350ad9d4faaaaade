"""This module reads a user's TOML file into attrs classes. Its errors name the line and key."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import cattrs

from . import userfile
from .errors import ConfigError
from .structuring import first_problem, structure
from .userfile import Key

T = TypeVar("T")

_INTEGERS = range(-(1 << 63), 1 << 63)  # as TOML specifies them
_POSITION = re.compile(r"at line (?P<line>\d+), column (?P<column>\d+)")
_HEADER = re.compile(r"\s*(\[\[?)([^\[\]=,]+)\]\]?\s*(?:#.*)?")
_ASSIGNMENT = re.compile(r"""\s*((?:[\w.\- ]|"[^"]*"|'[^']*')+)=""")
_KEY_PART = re.compile(r""""([^"]*)"|'([^']*)'|([\w\-]+)""")


class TomlFile:
    """This is a parsed TOML file, which remembers its text so that errors can name a line."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """`content` is the file's, if it has been read already."""
        self.path = path
        self.content = userfile.read_bytes(path) if content is None else content
        self.text = userfile.decode(self.content, path)
        try:
            self.data = tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}. {self._remedy(error)}") from None
        except ValueError:
            raise userfile.too_many_digits(self.text, path) from None
        except RecursionError:
            raise userfile.too_deep(path) from None
        self._require_usable_values()

    def _remedy(self, error: tomllib.TOMLDecodeError) -> str:
        """A character pasted from a web page or a document looks right, so it is pointed out."""
        position = _POSITION.search(str(error))
        if position:
            line = self.text.split("\n")[int(position["line"]) - 1]
            if line.startswith("```"):
                return "Remove the Markdown code fence."
            character = line[int(position["column"]) - 1 :][:1]
            if not character.isascii():
                name = unicodedata.name(character, ascii(character))
                return f"It has the character {name}; retype it in plain ASCII."
        return "Correct that line."

    def _require_usable_values(self) -> None:
        """Refuse what tomllib accepts, but no path, command or system call could take."""
        for key, value in userfile.walk(self.data):
            if len(key) > userfile.MAX_DEPTH:
                raise userfile.too_deep(self.place(key))
            if isinstance(value, str) and "\0" in value:
                raise self.error(key, "this has a NUL character; remove it")
            if isinstance(value, int) and value not in _INTEGERS:
                raise self.error(key, "this number is too large; write a smaller one")

    def beside(self, path: str) -> Path:
        """Return where a path that is written in this file leads."""
        return self.path.parent / os.path.expanduser(path)

    def structure(self, cls: type[T]) -> T:
        try:
            return structure(self.data, cls)
        except cattrs.BaseValidationError as error:
            raise self.error(*first_problem(error)) from None

    def error(self, key: Key, problem: str) -> ConfigError:
        return ConfigError(f"{self.place(key)}: {_dotted(key)}: {problem}")

    def place(self, key: Key) -> str:
        """Return `file:line` for the line that sets `key`, or that comes nearest to that."""
        place = str(self.path)
        best_depth = 0
        for number, line_key in self._keys_by_line():
            depth = min(len(line_key), len(key))
            if depth > best_depth and line_key[:depth] == key[:depth]:
                place = f"{self.path}:{number}"
                best_depth = depth
        return place

    def _keys_by_line(self) -> Iterator[tuple[int, Key]]:
        """Yield each header and assignment with its line's number. tomllib keeps no positions."""
        table: Key = ()
        last_index: dict[Key, int] = {}  # of each array of tables
        for number, line in enumerate(self.text.split("\n"), start=1):
            header = _HEADER.fullmatch(line)
            assignment = _ASSIGNMENT.match(line)
            if header:
                table = _split_key(header[2])
                if header[1] == "[[":
                    last_index[table] = last_index.get(table, -1) + 1
                    table = (*table, last_index[table])
                yield number, table
            elif assignment:
                yield number, (*table, *_split_key(assignment[1]))


def _split_key(text: str) -> Key:
    return tuple("".join(part) for part in _KEY_PART.findall(text))


def _dotted(key: Key) -> str:
    """Write a key as people do, counting from 1: `rules[2].command`."""
    text = ""
    for part in key:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        else:
            text += f".{part}"
    return text.lstrip(".")
