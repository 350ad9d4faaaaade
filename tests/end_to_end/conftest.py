import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """What a build needs of the checkout. A build writes there, so each process has a copy."""
    folder = tmp_path_factory.mktemp("sources")
    shutil.copytree(CHECKOUT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, sources):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "-o", folder, sources], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    download = ["download", "-q", "--no-deps", "--no-binary", "more-itertools", "-d", folder]
    subprocess.run([sys.executable, "-m", "pip", *download, "more-itertools==10.8.0"], check=True)
    return next(folder.iterdir())


@pytest.fixture
def project(sdist, tmp_path):
    """A fresh copy of more-itertools."""
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    return next((tmp_path / "unpacked").iterdir())
