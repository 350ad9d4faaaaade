"""Rows from a tasks file, one at a time: JSON Lines, a JSON array, or CSV as people save it."""

from __future__ import annotations

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from ...base.errors import ConfigError
from ...base.userfile import DuplicateKeyError, json_problem, open_text, without_duplicates

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_CHUNK = 1 << 16
_LONGEST_TOKEN = 16  # an error this near the end of a chunk may be a value cut in two
_LONGEST_CSV_LINE = 16_000_000
_DECODER = json.JSONDecoder(object_pairs_hook=without_duplicates)
_SPACE = re.compile(r"\s*")


class TaskRow(NamedTuple):
    line: int
    value: object
    is_csv: bool = False  # so that every value is text


def field_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def read_rows(path: Path) -> Iterator[TaskRow]:
    """Raises ConfigError at the first place that cannot be read."""
    with open_text(path) as file:
        head = file.read(_CHUNK)
        is_json = head.lstrip().startswith(("{", "[")) or "json" in path.suffix
        if is_json and path.suffix.lower() not in (".csv", ".tsv"):
            yield from _JsonReader(head, file, path).rows()
        else:
            yield from _csv_rows(_lines(head, file, path), path)


def _lines(head: str, file: TextIO, path: Path) -> Iterator[str]:
    """Yield the lines of a file of which `head` has been read already."""
    lines = chain(
        io.StringIO(head + file.readline(_LONGEST_CSV_LINE)),
        iter(lambda: file.readline(_LONGEST_CSV_LINE), ""),
    )
    for number, line in enumerate(lines, 1):
        if len(line) >= _LONGEST_CSV_LINE:
            raise ConfigError(
                f"{path}:{number}: this line has over {_LONGEST_CSV_LINE:,} characters. "
                "Check that it is the right file, or use JSON Lines."
            )
        yield line


class _JsonReader:
    """Values one after another, or in an array, without holding the file."""

    def __init__(self, head: str, file: TextIO, path: Path) -> None:
        self._file = file
        self._path = path
        self._text = head
        self._at = 0
        self._line = 1

    def rows(self) -> Iterator[TaskRow]:
        in_array = self._take("[")
        while self._peek() not in ("", "]"):
            yield TaskRow(self._line, self._value())
            if in_array and not self._take(","):
                break
        if (in_array and not self._take("]")) or self._peek():
            raise self._error(self._line, "a comma or a bracket is missing, or one too many")

    def _value(self) -> object:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._text) - _LONGEST_TOKEN
                line = self._line + self._text.count("\n", self._at, error.pos)
                if not ((is_near_end or error.msg.startswith("Unterminated")) and self._read()):
                    where = f" in the task that starts at line {self._line}" * (line != self._line)
                    raise self._error(line, json_problem(error) + where) from None
            except DuplicateKeyError as error:
                raise ConfigError(f"{self._path}:{self._line}: {error}") from None
            except (ValueError, RecursionError):
                raise self._error(self._line, "a value is too long or too deep") from None
            else:
                self._move_to(end)
                return value

    def _peek(self) -> str:
        """The next character that is not space, or nothing at the end."""
        while space := _SPACE.match(self._text, self._at):
            self._move_to(space.end())
            if self._at < len(self._text) or not self._read():
                break
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _move_to(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def _read(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self._path}:{line}: this is not JSON: {problem}. Correct that line.")


def _csv_rows(lines: Iterator[str], path: Path) -> Iterator[TaskRow]:
    csv.field_size_limit(sys.maxsize)
    start, header, delimiter = _find_header(lines, path)
    reader = csv.reader(
        chain([header], lines), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    line = start
    try:
        names = [field_name(cell) for cell in next(reader)]
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise ConfigError(f"{path}:{line}: the column {twice!r} is there twice. Keep one.")
        line = start + reader.line_num
        for cells in reader:
            filled = {number: cell.strip() for number, cell in enumerate(cells) if cell.strip()}
            if any(number >= len(names) or not names[number] for number in filled):
                raise csv.Error("a cell is under no heading")
            if filled and [field_name(cell) for cell in cells] != names:  # files may be joined
                yield TaskRow(line, {names[number]: cell for number, cell in filled.items()}, True)
            line = start + reader.line_num
    except csv.Error as error:
        raise ConfigError(
            f"{path}:{line}: {error}. Put quotes around a cell that has a {delimiter!r} or a "
            "quote in it, and double the quotes within."
        ) from None


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, str]:
    for number, line in enumerate(islice(lines, _TITLE_ROWS), 1):
        for delimiter in _DELIMITERS:
            names = {field_name(cell.strip().strip('"')) for cell in line.split(delimiter)}
            if "id" in names and names & {"prompt", "task"}:
                return number, line, delimiter
    raise ConfigError(
        f"{path}:1: this is neither JSON nor CSV with the columns id and prompt. "
        'Write a line a task, such as {"id": "a", "prompt": "Fix the tests"}.'
    )
