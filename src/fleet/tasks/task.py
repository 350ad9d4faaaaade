"""One task, from a row of the tasks file. docs/batch.md is the reference."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attrs import Factory, asdict, frozen

from ...base.errors import suggest
from ...base.globs import compile_glob
from ...base.text import well_formed
from ...base.userfile import without_duplicates
from ...core.check import path_fault
from ...sandbox.policy.definition import BUILT_IN
from .taskfile import TaskRow, field_name

OWN_FILES = ("results.jsonl", "summary.json")
_LONGEST_ID = 160  # bytes. A matrix adds to it, and a folder's name has 255
_TRUTH = dict.fromkeys(("true", "yes", "y", "1", "x"), True)
_TRUTH |= dict.fromkeys(("false", "no", "n", "0"), False)
_LIST_ITEM = re.compile(r"(?:\{[^{}]*\}|[^,;\n])+")
_URL = re.compile(r"(https?|ssh|git|file)://\S+|[\w.-]+@[\w.-]+:\S+")


@frozen(kw_only=True)
class Task:
    id: str
    prompt: str
    workspace: str | None = None
    repo: str | None = None
    ref: str | None = None
    inputs: dict[str, str] | None = None
    verify: str | None = None
    checks: str | None = None
    check_files: dict[str, str] | str = Factory(dict)  # or a folder
    grade_only: bool | None = None
    outputs: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    setup: str | None = None
    setup_policy: str | None = None
    needs: tuple[str, ...] = ()
    model: str | None = None
    policy: str | None = None
    max_steps: int | None = None
    max_seconds: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None

    @property
    def digest(self) -> str:
        """Of the fields that it sets, so that a field added later changes none."""
        blank = Task(id="", prompt="")
        own = asdict(self, filter=lambda field, value: value != getattr(blank, field.name, None))
        return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()[:16]

    def original(self, default: str) -> str | None:
        """The folder that it works on a copy of, if that is how it starts."""
        return None if self.repo or self.inputs is not None else self.workspace or default


class TaskParser:
    def __init__(self, folder: Path) -> None:
        """Paths start at `folder`."""
        self.unknown: set[str] = set()  # fields that are someone's own, such as notes
        self._folder = folder
        self._readers: dict[str, Callable[[Any], object]] = {
            **dict.fromkeys(("prompt", "verify", "checks", "setup"), _text),
            **dict.fromkeys(("ref", "model"), _word),
            **dict.fromkeys(("policy", "setup_policy"), self._policy),
            **dict.fromkeys(("max_steps", "max_tokens"), _whole),
            **dict.fromkeys(("max_seconds", "max_cost"), _number),
            "id": _id,
            "workspace": self._existing_folder,
            "repo": self._repo,
            "inputs": _files,
            "check_files": self._check_files,
            "grade_only": _truth,
            "outputs": lambda value: tuple(map(_file_name, _words(value))),
            "protect": _globs,
            "needs": _words,
        }

    def parse(self, row: TaskRow) -> Task:
        """Raises ValueError."""
        if not isinstance(row.value, dict):
            raise ValueError('a task is an object, such as {"id": "a", "prompt": "Fix the tests"}')
        fields: dict[str, Any] = {}
        for key, value in row.value.items():
            name = "prompt" if field_name(key) == "task" else field_name(key)
            if name not in self._readers:
                self._note_unknown(name)
            elif value not in (None, ""):
                if name in fields:
                    raise ValueError(f"{name} is given twice; keep one")
                try:
                    fields[name] = self._readers[name](_from_cell(name, value, row.is_csv))
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
                except RecursionError:
                    raise ValueError(f"{name}: this is nested too deeply; correct it") from None
        _require_sense(fields)
        return Task(**fields)

    def _note_unknown(self, name: str) -> None:
        if name not in self.unknown:
            if (remedy := suggest(name, self._readers, cutoff=0.8)).startswith("did you"):
                raise ValueError(f"unknown field {name!r}; {remedy}")
            self.unknown.add(name)

    def _path(self, value: object) -> str:
        return os.path.realpath(self._folder / os.path.expanduser(_word(value)))

    def _existing_folder(self, value: object) -> str:
        if not os.path.isdir(path := self._path(value)):
            raise ValueError(f"{path} is not a folder; paths start at the tasks file's folder")
        return path

    def _repo(self, value: object) -> str:
        if _URL.fullmatch(url := _word(value)):
            return url
        if not os.path.exists(path := self._path(value)):
            raise ValueError(f"{url!r} is neither a URL nor a path; write the one that git clones")
        if os.path.isdir(path) and not any(os.path.exists(f"{path}/{n}") for n in (".git", "HEAD")):
            raise ValueError(f"{path} is not a git repository; give it as workspace instead")
        return path

    def _policy(self, value: object) -> str:
        return name if (name := _word(value)) in BUILT_IN else self._path(name)

    def _check_files(self, value: object) -> dict[str, str] | str:
        return self._existing_folder(value) if isinstance(value, str) else _files(value)


def _require_sense(fields: dict[str, Any]) -> None:
    for name in ("id", "prompt"):
        if name not in fields:
            raise ValueError(f"the task has no {name}; add one")
    for group in (("workspace", "repo", "inputs"), ("verify", "checks")):
        if len(given := [name for name in group if name in fields]) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other; keep one")
    if "ref" in fields and "repo" not in fields:
        raise ValueError("ref has no effect without repo; add that, or remove it")
    if fields.get("ref", "").startswith("-"):
        raise ValueError("ref: this is not a commit, branch or tag; correct it")


def _from_cell(name: str, value: Any, is_csv: bool) -> Any:
    """A cell has JSON where a list or an object is meant."""
    opening = {"inputs": "{", "check_files": "{", "outputs": '["', "protect": '["', "needs": "["}
    if is_csv and name in opening and value.lstrip().startswith((opening[name], "[]")):
        try:
            return json.loads(value, object_pairs_hook=without_duplicates)
        except json.JSONDecodeError as error:
            raise ValueError(f"this is not JSON ({error}); correct the cell") from None
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"expected text, not {value!r:.40}")
    return well_formed(value)


def _word(value: object) -> str:
    return _text(str(value) if type(value) is int else value).strip()


def _words(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [item for item in _LIST_ITEM.findall(value) if item.strip()]
    return tuple(dict.fromkeys(map(_word, value if isinstance(value, list) else [value])))


def _globs(value: object) -> tuple[str, ...]:
    globs = _words(value)
    for glob in globs:
        try:
            compile_glob(glob)
        except ValueError as error:
            raise ValueError(f"{error}; split it into several") from None
    return globs


def _id(value: object) -> str:
    id = _word(value)
    if "/" in id or "\\" in id or id.startswith("."):
        raise ValueError(f"{id!r} would leave its folder, or hide; use no slash or leading dot")
    if not id.isprintable() or len(id.encode()) > _LONGEST_ID or id in OWN_FILES:
        raise ValueError(f"{id!r:.60} cannot name a folder in --out; choose a short, plain one")
    return id


def _file_name(name: str) -> str:
    if problem := path_fault(name.rstrip("/")):
        raise ValueError(problem)
    return os.path.normpath(name)


def _files(value: object) -> dict[str, str]:
    if not (isinstance(value, dict) and all(isinstance(text, str) for text in value.values())):
        raise ValueError('expected file names with their text, such as {"main.py": "print(1)"}')
    files = {_file_name(name): well_formed(text) for name, text in value.items()}
    folders = {str(parent) for name in files for parent in Path(name).parents}
    if len(files) < len(value) or folders & files.keys():
        raise ValueError("two names stand for one path, or one is also a folder; rename one")
    return files


def _truth(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _TRUTH:
        raise ValueError(f"expected true or false, not {value!r:.40}")
    return _TRUTH[word]


def _number(value: object) -> float:
    # 1,5 can only be a fraction. 1,500 may be that or a thousand and more, so it is refused.
    text = re.sub(r",(?=\d\d?$)", ".", str(value).strip())
    if re.fullmatch(r"\d+(\.\d+)?([eE][+-]?\d+)?", text) and 0 < float(text) < math.inf:
        return float(text)
    raise ValueError(f"expected a number above 0, such as 1500 or 0.5, not {value!r:.40}")


def _whole(value: object) -> int:
    if not (number := _number(value)).is_integer() or re.search(r"\.\d{3}$", str(value).strip()):
        raise ValueError(f"expected a whole number, such as 1500, not {value!r}")
    return int(number)
