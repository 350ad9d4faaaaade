"""This module checks that the files which users write are accepted, and lists their keys.

The files in samples/ use every key. Oarlock refuses a key that it does not know, or in a tasks
file gives a notice, so a sample that is accepted in silence shows that all its keys still exist.
"""

import contextlib
import json
import os
import shutil
import tomllib
from pathlib import Path

from compatibility.comparison import shape_of
from support import cli, git, make_files

import oarlock
from oarlock.sandbox import load_policy
from oarlock.testing import Raw, ScriptedModel

SAMPLES = Path(__file__).with_name("samples")
OPTION_VALUES = {
    "api": ["openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai"],
    "on_ask": ["deny", "wait", "park"],
    "permission": ["read-only", "ask", "auto", "allow"],
    "thinking": ["off", "minimal", "low", "medium", "high", "xhigh", "max"],
}
POLICY_NAMES = ["default", "read-only", "develop"]


@contextlib.contextmanager
def sample_settings():
    """Install the sample settings, with a server of the test's own in place of SERVER."""
    with ScriptedModel(lambda request: Raw(status=404)) as server:
        for name in ("config.toml", "repo.toml"):
            text = (SAMPLES / name).read_text().replace("SERVER", server.url.removesuffix("/v1"))
            Path(os.environ["OARLOCK_HOME"], name).write_text(text)
        yield


def observe(folder):
    shutil.copy(SAMPLES / "policy.toml", folder)
    shutil.copy(SAMPLES / "tasks.jsonl", folder)
    make_files(folder, {"project/tests/t.sh": "", "hidden/t.sh": "", "image/bin/sh": ""})
    git(folder / "project", "init")
    git(folder / "project", "commit", "--allow-empty", "-m", "Begin")

    load_policy(folder / "policy.toml")
    with sample_settings():
        refused = cli("repo", "triage", "1", "--repo", "acme/absent", cwd=folder)
        assert "acme/calc" in refused.stderr, refused  # it has read repo.toml, and suggests this
        checked = cli("batch", "tasks.jsonl", "--out", "out", "--check", cwd=folder)
    assert checked.returncode == 0, checked
    assert "ignor" not in (checked.stdout + checked.stderr).lower(), checked

    described = {}
    for sample in sorted(SAMPLES.glob("*.toml")):
        described[sample.name] = shape_of(tomllib.loads(sample.read_text()))
    tasks = (SAMPLES / "tasks.jsonl").read_text().splitlines()
    described["tasks.jsonl"] = shape_of(*map(json.loads, tasks))

    for option, values in OPTION_VALUES.items():
        for value in values:
            oarlock.Options(**{option: value})
        described[f"values of {option}"] = dict.fromkeys(values, "accepted")
    for name in POLICY_NAMES:
        load_policy(name)
    described["built-in policies"] = dict.fromkeys(POLICY_NAMES, "accepted")
    return described
