"""Runs with_gitea.py where nothing but loopback can be reached."""

import subprocess
import sys
from pathlib import Path

import pytest
import trio
from support import needs

from oarlock.workflows.embeddings import embed

HERE = Path(__file__).parent


@needs("gitea", "git")
@pytest.mark.real_model
@pytest.mark.timeout(600)
def test_against_a_real_gitea(context, tmp_path):
    trio.run(embed, context, ["This downloads the model while that is still possible."])
    inner = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        f"--basetemp={tmp_path}/in",
        HERE / "with_gitea.py",
    ]
    command = [sys.executable, HERE / "offline.py", sys.executable, *inner]
    done = subprocess.run(command, cwd=HERE.parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 passed" in done.stdout
