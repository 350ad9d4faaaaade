"""This module restores what a release stored. docs/internals/journal.md lists the fixtures."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from support import git

FIXTURES = Path(__file__).parent


def restore(fixture, target, replacements=()):
    """Copy a fixture to `target`, and turn its dumps back into databases and repositories.

    `replacements` are pairs of old and new text for the SQL dumps.
    """
    shutil.copytree(FIXTURES / fixture, target, dirs_exist_ok=True)
    for dump in list(target.rglob("*.sql")):
        replace_text(dump, replacements)
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
            database.executescript(dump.read_text())
        dump.unlink()
    for dump in list(target.rglob("*.fast-export")):
        repository = dump.with_suffix(".git")
        git(target, "init", "--bare", "--template=", repository)
        command = ["git", "fast-import", "--quiet"]
        subprocess.run(command, cwd=repository, input=dump.read_bytes(), check=True)
        dump.unlink()


def replace_text(path, replacements):
    text = path.read_text()
    for old, new in replacements:
        text = text.replace(old, new)
    path.write_text(text)
