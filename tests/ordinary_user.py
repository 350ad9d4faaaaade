"""An ordinary user with an empty home folder, who installs and runs Oarlock."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from uv import find_uv_bin

NOBODY = 65534
# The rest of the environment is kept, since it may say how to reach the package index.
PERSONAL = ("XDG_", "OARLOCK_", "PYTHON", "VIRTUAL_ENV", "CONDA_", "UV_TOOL", "UV_CACHE", "PIPX_")


class User:
    """Under root this is the user `nobody`. Otherwise it is the current user."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        programs = self.home / ".local/bin"
        programs.mkdir(parents=True)
        shutil.copy(find_uv_bin(), programs)
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(PERSONAL)
        }
        self.environment["HOME"] = str(self.home)
        self.environment["PATH"] = f"{programs}:/usr/bin:/bin"
        self.give(folder)

    def give(self, path):
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", path], check=True)

    def copy_in(self, source):
        """Copies a file or folder to where this user can read it, and returns the new path."""
        copy = Path(tempfile.mkdtemp(dir=self.folder), source.name)
        if source.is_dir():
            shutil.copytree(source, copy)
        else:
            shutil.copy(source, copy)
        self.give(copy.parent)
        return copy

    def run(self, *words, cwd=None, status=0, **variables):
        identity = {}
        if os.geteuid() == 0:
            identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        done = subprocess.run(
            [str(word) for word in words],
            cwd=cwd or self.home,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **identity,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def conda_python(self, requirement):
        """Installs conda-forge's Python, and returns the path of its program."""
        prefix = self.folder / "conda"
        create = ["micromamba", "create", "-q", "-y", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, "-p", prefix, requirement], check=True)
        return prefix / "bin/python"


@contextlib.contextmanager
def ordinary_user():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield User(Path(folder).resolve())
