"""This module parses a SKILL.md, as agentskills.io specifies it."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from ...base.text import one_line, well_formed
from ...base.userfile import decode_prose

MAX_SKILL_BYTES = 256_000

# The fields of the front matter that Oarlock reads, and how many characters each may have.
_FIELD_LIMITS = {"name": 64, "description": 1024, "compatibility": 500}
_OPTIONAL_FIELDS = ("compatibility",)
_FRONT_MATTER_LINE = 2  # it begins below the first line of ---
_PARTS = re.compile(
    r"\s*---[ \t]*\n(?P<front_matter>.*?)^---[ \t]*$(?P<body>.*)", re.DOTALL | re.MULTILINE
)
_WORDS_WITH_HYPHENS = re.compile(r"[^\W_]+(-[^\W_]+)*")
_NO_BREAK_SPACE = "\xa0"  # text that is pasted from a web page has these


class Skill(NamedTuple):
    name: str
    description: str
    body: str
    digest: str  # the SHA-256 of SKILL.md
    folder: str  # its real path, with no link in it


def parse_skill(data: bytes, folder: Path) -> Skill:
    """Return the skill in `folder`, whose SKILL.md holds `data`. Raises ValueError."""
    if len(data) > MAX_SKILL_BYTES:
        raise ValueError(f"it is over {MAX_SKILL_BYTES:,} bytes. Move the details to other files")
    parts = _PARTS.match(decode_prose(data))
    if not parts:
        raise ValueError("it must begin with name and description between two lines of ---")
    fields = _parse_front_matter(parts["front_matter"].replace(_NO_BREAK_SPACE, " "))

    body = parts["body"].strip()
    if fields["compatibility"]:
        body = f"Compatibility: {fields['compatibility']}\n\n{body}"
    return Skill(
        name=_checked_name(fields["name"], folder),
        description=well_formed(" ".join(fields["description"].split())),
        body=well_formed(body),
        digest=hashlib.sha256(data).hexdigest(),
        folder=os.path.realpath(folder),
    )


def _checked_name(written: str, folder: Path) -> str:
    name = unicodedata.normalize("NFKC", written)
    if not _WORDS_WITH_HYPHENS.fullmatch(name) or name != name.lower():
        raise ValueError(f"the name {name!r} may have only lower-case letters, digits and single -")
    if name != unicodedata.normalize("NFKC", folder.name):
        raise ValueError(f"the name {name!r} is not that of its folder. Rename one")
    return name


def _parse_front_matter(text: str) -> dict[str, str]:
    given = _load_yaml(text)
    if isinstance(given, dict):
        _require_each_field_once(text)
    else:
        given = {}
    return {key: _checked_field(key, given.get(key, "")) for key in _FIELD_LIMITS}


def _checked_field(key: str, value: object) -> str:
    is_required = key not in _OPTIONAL_FIELDS
    if not isinstance(value, str) or (is_required and not value.strip()):
        raise ValueError(f"its front matter needs a line of text like `{key}: …`")
    text = value.strip()
    if len(text) > _FIELD_LIMITS[key]:
        raise ValueError(f"its {key} is over {_FIELD_LIMITS[key]:,} characters. Shorten it")
    return text


def _load_yaml(text: str) -> object:
    import yaml

    try:
        # This loader reads every value as text, so a skill may be named `no` or `2048`.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + _FRONT_MATTER_LINE
        raise ValueError(f"line {line} has a control character. Remove it") from None
    except (yaml.YAMLError, RecursionError) as error:
        place = "its front matter"
        mark = getattr(error, "problem_mark", None)
        if mark:
            place = f"line {mark.line + _FRONT_MATTER_LINE}"
        problem = one_line(str(getattr(error, "problem", error)))
        raise ValueError(
            f"{place} is not YAML ({problem}). Correct it; a value with a colon in it needs quotes"
        ) from None


def _require_each_field_once(text: str) -> None:
    """Refuse a field that has two different values. PyYAML would keep the last in silence."""
    import yaml

    mapping = yaml.compose(text, yaml.BaseLoader)
    assert mapping is not None
    first_values: dict[str, object] = {}
    for key, value in mapping.value:
        if key.value not in _FIELD_LIMITS:
            continue
        first_value = first_values.setdefault(key.value, value.value)
        if value.value != first_value:
            line = key.start_mark.line + _FRONT_MATTER_LINE
            raise ValueError(f"line {line} gives {key.value} again. Keep one")
