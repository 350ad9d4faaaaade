"""This module checks a person's answers to the requests that a session puts to them."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import RefusedError, suggest
from ..base.text import well_formed
from .messages import Json
from .records import Answered, Asked

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def request_id(waiting: Asked | None, given_id: str | None) -> str:
    """Return the id that an answer is for: the one given, or else that of the waiting request."""
    if given_id is not None:
        return str(given_id)
    if waiting is None:
        raise RefusedError("no request is waiting for an answer")
    return waiting.id


def answer(waiting: Asked | None, given_id: str | None, values: Json) -> Answered:
    """Return the command that answers a form with `values`."""
    if waiting and not waiting.fields:
        raise RefusedError("this request takes a yes or a no. Use approve or reject.")
    return Answered(request_id(waiting, given_id), approved=True, by="user", values=values)


def fill(fields: Sequence[Json], values: Json) -> Json:
    """Return `values`, each of its field's type. Raises RefusedError, with the remedy."""
    names = [field["name"] for field in fields]
    unknown = [name for name in values if name not in names]
    if unknown:
        raise RefusedError(f"there is no field {unknown[0]!r}; {suggest(unknown[0], names)}")
    return {field["name"]: field_value(field, values.get(field["name"])) for field in fields}


def field_value(field: Json, value: object) -> object:
    """Convert one value. Text is taken for any type, as a person would type it."""
    name = field["name"]
    if value is None or value == "":
        if field["required"]:
            raise RefusedError(f"the field {name!r} needs a value. Give it with `oarlock answer`.")
        return None
    match field["type"]:
        case "boolean":
            return _boolean(name, value)
        case "multi_choice":
            return _options(field, value)
        case "multiline":
            if not isinstance(value, str):
                raise RefusedError(f"{name} takes text")
            return well_formed(value)
        case "choice":
            return _option(field, _one_line(name, value))
    return well_formed(_one_line(name, value))


def _boolean(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _BOOLEANS:
        raise RefusedError(f"{name} takes yes or no, not {value!r}")
    return _BOOLEANS[word]


def _one_line(name: str, value: object) -> str:
    if not isinstance(value, str) or "\n" in value:
        raise RefusedError(f"{name} takes one line of text")
    return value


def _options(field: Json, value: object) -> list[str]:
    if isinstance(value, list):
        chosen = value
    elif value in field["options"]:  # an option may have a comma in it
        chosen = [value]
    else:
        chosen = str(value).split(",")
    return list(dict.fromkeys(_option(field, str(text)) for text in chosen))


def _option(field: Json, text: str) -> str:
    """Find an option by its text, in any case, or by its number."""
    options: list[str] = field["options"]
    if text in options:
        return text
    spellings = {str(number): option for number, option in enumerate(options, start=1)}
    spellings |= {option.strip().lower(): option for option in options}
    option = spellings.get(text.strip().lower())
    if option is None:
        raise RefusedError(f"{field['name']} cannot be {text!r}; {suggest(text, options)}")
    return option
