"""Oarlock as users get it: installed outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs, parse_events, run_flags

from oarlock.base.folders import Folders
from oarlock.testing import Call, ScriptedModel

pytestmark = [needs("git"), pytest.mark.timeout(1800)]

CHECKOUT = Path(__file__).parents[2]


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin/pip", "install", "-q", "-c", CHECKOUT / "constraints.txt"]
    subprocess.run([*pip, requirement], check=True)

    def oarlock(*arguments):
        command = [folder / "bin/oarlock", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return oarlock


@pytest.mark.downloads
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_a_task(tmp_path, workspace, wheel, source):
    oarlock = install(tmp_path / "venv", wheel if source == "wheel" else f"git+file://{CHECKOUT}")
    with ScriptedModel([Call("execute", command="echo made > file"), "done"]) as model:
        assert oarlock(*run_flags(model, workspace), "go").stdout == "done\n"
    assert (workspace / "file").read_text() == "made\n"

    without = oarlock("run", "-C", workspace, "go")
    assert without.returncode == 2 and len(without.stderr.splitlines()) == 2
    assert all(way in without.stderr for way in ("--base-url", "config.toml", "[local]"))


@pytest.mark.real_model
def test_the_embedded_model_changes_a_file_as_asked(tmp_path, home, wheel):
    oarlock = install(tmp_path / "venv", f"{wheel}[local]")
    models = Folders.usual().cache / "models"  # kept, so that a machine downloads it once
    models.mkdir(parents=True, exist_ok=True)
    (home / "cache").mkdir()
    (home / "cache/models").symlink_to(models)
    (home / "config.toml").write_text("[local]\nthreads = 1\ntemperature = 0")
    project = shutil.copytree(CHECKOUT / "examples/greeter", tmp_path / "greeter")

    task = 'In the file greet.py, replace "Helo" with "Hello".'
    done = oarlock("run", "-C", project, "--mode", "json", "--max-steps", "4", task)
    start = parse_events(done.stdout)[0]["data"]
    assert start["model"].startswith("local/") and start["sandbox"] == "namespaces"
    assert (project / "greet.py").read_text() == 'def greet(name):\n    return f"Hello, {name}!"\n'
