"""results.jsonl: a line a run, and the only record of what is finished."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ...base.errors import ConfigError, OarlockError, StoreError
from ...base.text import to_json
from ...core.messages import Json

_FIELDS = ("status", "text", "verified", "error_kind", "usage", "seconds", "task", "model")


class Results:
    """Open it only while the batch's folder is locked."""

    def __init__(self, out: Path) -> None:
        self.path = out / "results.jsonl"
        self.offsets: dict[str, int] = {}  # by id
        self.path.touch()

    def load(self, is_retried: Callable[[Json], bool]) -> None:
        """Drops a line that a crash cut short, and those of the runs to try again."""
        draft = self.path.with_name(".results.jsonl")
        with writing(self.path), self.path.open("rb") as old, draft.open("wb") as new:
            for number, line in enumerate(old, 1):
                result = self._parse(line, number)
                if not result or result["id"] in self.offsets:
                    continue
                if not is_retried(result):
                    self.offsets[result["id"]] = new.tell()
                    new.write(line.rstrip() + b"\n")
            new.flush()
            os.fsync(new.fileno())
            if new.tell() == old.tell():
                draft.unlink()  # and `tail -f` keeps its file
            else:
                draft.replace(self.path)

    def _parse(self, line: bytes, number: int) -> Json | None:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            result: Json = json.loads(line)
            if isinstance(result["id"], str) and all(key in result for key in _FIELDS):
                return result
        if line.strip() and line.endswith(b"\n"):
            raise ConfigError(
                f"{self.path}:{number} is not a result. Remove the line, or choose another --out."
            )
        return None

    def append(self, result: Json) -> None:
        with writing(self.path), self.path.open("ab") as file:
            offset = file.tell()
            file.write(f"{to_json(result)}\n".encode())
        self.offsets[result["id"]] = offset

    def __getitem__(self, id: str) -> Json:
        with self.path.open("rb") as file:
            file.seek(self.offsets[id])
            result: Json = json.loads(file.readline())
            return result

    def __iter__(self) -> Iterator[Json]:
        with self.path.open("rb") as file:
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """A StoreError stops the batch, and any other only its task."""
    try:
        yield
    except OSError as error:
        is_the_disks = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)
        raise (StoreError if is_the_disks else OarlockError)(
            f"cannot write {error.filename or path}: {error.strerror}. "
            "Mend that, and run the same command again to go on."
        ) from error
