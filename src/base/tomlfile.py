"""This module reads a user's TOML file into attrs classes. Its errors name the line and key."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.errors import ForbiddenExtraKeysError
from cattrs.gen import make_dict_structure_fn, override

from . import userfile
from .errors import ConfigError, suggest

T = TypeVar("T")
Key = tuple[str | int, ...]

_TYPE_NAMES = {
    str: "a string in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [brackets]",
    dict: "a table",
}
_INTEGERS = range(-(1 << 63), 1 << 63)  # as TOML specifies them
_POSITION = re.compile(r"at line (?P<line>\d+), column (?P<column>\d+)")
_HEADER = re.compile(r"\s*(\[\[?)([^\[\]=,]+)\]\]?\s*(?:#.*)?")
_ASSIGNMENT = re.compile(r"""\s*((?:[\w.\- ]|"[^"]*"|'[^']*')+)=""")
_KEY_PART = re.compile(r""""([^"]*)"|'([^']*)'|([\w\-]+)""")


class TomlFile:
    """A field named `pass_` has the key `pass`; one with `internal` metadata has no key."""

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
        """Where a path that is written in this file leads."""
        return self.path.parent / os.path.expanduser(path)

    def structure(self, cls: type[T]) -> T:
        try:
            return structure(self.data, cls)
        except cattrs.BaseValidationError as error:
            raise self.error(*_first_fault(error, ())) from None

    def error(self, key: Key, problem: str) -> ConfigError:
        name = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key)
        return ConfigError(f"{self.place(key)}: {name.lstrip('.')}: {problem}")

    def place(self, key: Key) -> str:
        """`file:line` of the line that sets `key`, or that comes nearest. tomllib keeps none."""
        table: Key = ()
        repeats: dict[Key, int] = {}
        best, best_depth = "", 0
        for number, line in enumerate(self.text.split("\n"), 1):
            if header := _HEADER.fullmatch(line):
                here = table = _split_key(header[2])
                if header[1] == "[[":
                    repeats[table] = repeats.get(table, -1) + 1
                    here = table = (*table, repeats[table])
            elif assignment := _ASSIGNMENT.match(line):
                here = (*table, *_split_key(assignment[1]))
            else:
                continue
            depth = min(len(here), len(key))
            if depth > best_depth and here[:depth] == key[:depth]:
                best, best_depth = f":{number}", depth
        return f"{self.path}{best}"


def structure(data: dict[str, Any], cls: type[T]) -> T:
    """For what is known to fit. `TomlFile.structure` explains a misfit."""
    return _converter().structure(data, cls)


def _split_key(text: str) -> Key:
    return tuple("".join(part) for part in _KEY_PART.findall(text))


def _first_fault(error: BaseException, key: Key) -> tuple[Key, str]:
    for note in getattr(error, "__notes__", ()):
        if isinstance(note, cattrs.AttributeValidationNote):
            key += (note.name.removesuffix("_"),)
        elif isinstance(note, cattrs.IterableValidationNote):
            key += (note.index,)
    if isinstance(error, BaseExceptionGroup):
        # A misspelt key also shows as a missing one, and the spelling is the better clue.
        faults = sorted(error.exceptions, key=lambda e: not isinstance(e, ForbiddenExtraKeysError))
        return _first_fault(faults[0], key)
    if isinstance(error, ForbiddenExtraKeysError):
        unknown = min(error.extra_fields)
        fields = [field for field in attrs.fields(error.cl) if "internal" not in field.metadata]
        known = [field.name.removesuffix("_") for field in fields]
        return (*key, unknown), f"unknown key; {suggest(unknown, known)}"
    if isinstance(error, KeyError):
        return key, "this key is required; add it"
    if isinstance(error, OverflowError):
        return key, "this number is too large; write a smaller one"
    return key, str(error)


def _expect(kind: type, then: Callable[[Any, Any], Any] | None = None) -> Callable[[Any, Any], Any]:
    """cattrs would coerce: a string into a list of its letters, or anything into `True`."""

    def structure(value: Any, annotation: Any) -> Any:
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise ValueError(f"expected {_TYPE_NAMES[kind]}, not {_kind(value)}")
        return then(value, annotation) if then else value

    return structure


def _kind(value: object) -> str:
    """Not the value itself, which may be a key."""
    return _TYPE_NAMES.get(type(value), "a date").partition(" in ")[0]


def _choice(value: object, annotation: Any) -> object:
    if value not in (choices := get_args(annotation)):
        raise ValueError(f"unknown value {value!r}; {suggest(str(value), choices)}")
    return value


def _key(field: Any) -> object:
    # Left to attrs, a converter's error would not say which key it is about.
    convert = field.converter and (lambda value, _: field.converter(value))
    name = field.name.removesuffix("_")
    return override(rename=name, omit="internal" in field.metadata, struct_hook=convert)


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()

    def table(cls: Any) -> Any:
        keys: dict[str, Any] = {field.name: _key(field) for field in attrs.fields(cls)}
        keys["_cattrs_forbid_extra_keys"] = True
        return _expect(dict, make_dict_structure_fn(cls, converter, **keys))

    def sequence(annotation: Any) -> Any:
        items = cattrs.cols.list_structure_factory(annotation, converter)
        return _expect(list, lambda value, _: tuple(items(value, annotation)))

    def mapping(annotation: Any) -> Any:
        return _expect(dict, cattrs.cols.mapping_structure_factory(annotation, converter))

    def made_from(origin: object) -> Callable[[object], bool]:
        return lambda annotation: get_origin(annotation) is origin

    for scalar in (str, int, float, bool):
        converter.register_structure_hook(scalar, _expect(scalar))
    converter.register_structure_hook_func(made_from(Literal), _choice)
    converter.register_structure_hook_factory(attrs.has, table)
    converter.register_structure_hook_factory(made_from(tuple), sequence)
    converter.register_structure_hook_factory(made_from(dict), mapping)
    return converter
