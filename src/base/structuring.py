"""This module turns parsed TOML into attrs classes, and says in plain words why it cannot.

A field named `pass_` has the key `pass`. A field with `internal` metadata has no key.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.errors import ForbiddenExtraKeysError
from cattrs.gen import make_dict_structure_fn, override

from .errors import suggest
from .userfile import Key

T = TypeVar("T")
# A cattrs hook takes a value and the annotation of its field.
Hook = Callable[[Any, Any], Any]

_TYPE_NAMES = {
    str: "a string in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [brackets]",
    dict: "a table",
}


def structure(data: dict[str, Any], cls: type[T]) -> T:
    """Return `data` as an instance of `cls`. Raises an error that `first_problem` explains."""
    return _converter().structure(data, cls)


def first_problem(error: BaseException, key: Key = ()) -> tuple[Key, str]:
    """Return the key of the first value that did not fit, and what is wrong with it."""
    for note in getattr(error, "__notes__", ()):
        if isinstance(note, cattrs.AttributeValidationNote):
            key += (note.name.removesuffix("_"),)
        elif isinstance(note, cattrs.IterableValidationNote):
            key += (note.index,)
    if isinstance(error, BaseExceptionGroup):
        # A misspelt key also shows as a missing one, and the spelling is the better clue.
        misspelt = [one for one in error.exceptions if isinstance(one, ForbiddenExtraKeysError)]
        return first_problem((misspelt or error.exceptions)[0], key)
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


def _requiring(expected: type, convert: Hook | None = None) -> Hook:
    """Return a hook that checks a value's type before it converts the value.

    cattrs would coerce: a string into a list of its letters, or anything into `True`.
    """

    def hook(value: Any, annotation: Any) -> Any:
        is_whole_number_for_float = expected is float and type(value) is int
        if type(value) is not expected and not is_whole_number_for_float:
            raise ValueError(f"expected {_TYPE_NAMES[expected]}, not {_describe_type(value)}")
        if convert:
            return convert(value, annotation)
        return value

    return hook


def _describe_type(value: object) -> str:
    """An error must not quote the value itself, which may be an API key."""
    return _TYPE_NAMES.get(type(value), "a date").partition(" in ")[0]


def _structure_literal(value: object, annotation: Any) -> object:
    choices = get_args(annotation)
    if value not in choices:
        raise ValueError(f"unknown value {value!r}; {suggest(str(value), choices)}")
    return value


def _field_override(field: Any) -> object:
    def convert(value: object, annotation: object) -> object:
        return field.converter(value)

    # If attrs ran the converter, its error would not say which key it is about.
    hook = convert if field.converter else None
    key = field.name.removesuffix("_")
    return override(rename=key, omit="internal" in field.metadata, struct_hook=hook)


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()

    def table_hook(cls: Any) -> Hook:
        options: dict[str, Any] = {
            field.name: _field_override(field) for field in attrs.fields(cls)
        }
        options["_cattrs_forbid_extra_keys"] = True
        return _requiring(dict, make_dict_structure_fn(cls, converter, **options))

    def tuple_hook(annotation: Any) -> Hook:
        structure_list = cattrs.cols.list_structure_factory(annotation, converter)
        return _requiring(list, lambda value, _: tuple(structure_list(value, annotation)))

    def dict_hook(annotation: Any) -> Hook:
        return _requiring(dict, cattrs.cols.mapping_structure_factory(annotation, converter))

    def has_origin(origin: object) -> Callable[[object], bool]:
        return lambda annotation: get_origin(annotation) is origin

    for scalar in (str, int, float, bool):
        converter.register_structure_hook(scalar, _requiring(scalar))
    converter.register_structure_hook_func(has_origin(Literal), _structure_literal)
    converter.register_structure_hook_factory(attrs.has, table_hook)
    converter.register_structure_hook_factory(has_origin(tuple), tuple_hook)
    converter.register_structure_hook_factory(has_origin(dict), dict_hook)
    return converter
