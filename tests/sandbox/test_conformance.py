"""`oarlock sandbox test`, as root and as an ordinary user."""

import json
import os
import subprocess
from xml.etree import ElementTree

import pytest
from support import OARLOCK, cli, make_files, needs

from oarlock.sandbox.conformance import harness


def assert_conforms(command, backend):
    flags = ["sandbox", "test", "--full", "--json", "--sandbox", backend]
    done = subprocess.run([*command, *flags], capture_output=True, text=True)
    checks = json.loads(done.stdout or pytest.fail(done.stderr))["checks"]
    # A kernel may lack Landlock. In CI, nothing else is a reason to skip.
    excused = [c for c in checks if "Landlock" in c["detail"] or not os.environ.get("CI")]
    bad = [
        c for c in checks if c["status"] != "pass" and not (c["status"] == "skip" and c in excused)
    ]
    assert (bad, done.returncode) == ([], 0) and len(checks) > 60


@pytest.mark.parametrize(
    "backend", ["namespaces", pytest.param("bubblewrap", marks=[needs("bwrap"), pytest.mark.slow])]
)
def test_as_the_current_user(backend):
    assert_conforms([OARLOCK], backend)


@needs("setpriv", "/usr/bin/python3")
@pytest.mark.skipif(os.geteuid() != 0, reason="the current user is an ordinary one")
@pytest.mark.slow
def test_as_an_ordinary_user(backend, as_nobody):
    assert_conforms(as_nobody, backend)


LEAKY = """
from oarlock.sandbox.forked import Namespaces

class Leaky(Namespaces):
    name = "leaky"

    async def launch(self, mounts, host_network, control):
        await super().launch(mounts, True, control)
"""


@pytest.mark.slow
def test_a_backend_from_an_entry_point_is_used_and_its_leak_is_found(tmp_path, monkeypatch):
    entry = "[oarlock.sandbox_backends]\nleaky = leaky:Leaky\nbroken = nowhere:Nothing"
    metadata = {
        "leaky-1.dist-info/METADATA": "Name: leaky",
        "leaky-1.dist-info/entry_points.txt": entry,
    }
    make_files(tmp_path / "site", {"leaky.py": LEAKY, **metadata})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert cli("sandbox", "run", "--sandbox", "leaky", "--", "echo", "hi").stdout == "hi\n"
    assert "did you mean 'leaky'?" in cli("sandbox", "run", "--sandbox", "leak", "true").stderr
    assert cli("sandbox", "run", "--sandbox", "broken", "true").returncode == 125
    done = cli("sandbox", "test", "--sandbox", "leaky")
    assert done.returncode == 1
    assert (
        "fail: denied: a listener on the host's loopback (leaky): it was NOT denied" in done.stdout
    )


def test_a_denial_counts_only_if_the_probe_works_without_the_guard():
    harness.judge(worked_guarded=False, worked_unguarded=True)
    with pytest.raises(harness.FailedError, match="without the guard too"):
        harness.judge(worked_guarded=False, worked_unguarded=False)


def test_a_policys_own_tests(workspace, policy, tmp_path):
    cases = {
        "secrets <stay> hidden": ("grep -q KEY .env", "denied", "pass"),
        "work is possible": ("touch made", "allowed", "pass"),
        "a wrong hope": ("ls", "denied", "fail"),
        "another": ("touch /usr/x", "allowed", "fail"),
        "no such program": ("nosuchprogram 2>/dev/null | grep x", "denied", "error"),
        "no such script": ("./missing", "denied", "error"),
        "nor in a pipe": ("./missing 2>/dev/null | grep x; false", "denied", "error"),
        "a typo": ("cat .evn", "denied", "pass"),
        "syntax": ("if then", "denied", "error"),
    }
    (workspace / ".env").write_text("KEY=1")
    text = '[filesystem]\nhide = [".env"]\n' + "".join(
        f'[[tests]]\nname = "{name}"\nrun = "{run}"\nexpect = "{expect}"\n'
        for name, (run, expect, _) in cases.items()
    )
    flags = ["-C", workspace, "--sandbox", "namespaces", "--junit", tmp_path / "junit.xml"]
    done = cli("sandbox", "test", "--policy", policy(text), *flags)
    assert done.returncode == 1 and 'To allow it: [filesystem] write = ["/usr"]' in done.stdout
    assert "a typo (namespaces): it failed, but no denial was seen" in done.stdout
    tags = {"pass": [], "fail": ["failure"], "error": ["error"]}
    found = {
        case.get("name").removeprefix("policy: "): [child.tag for child in case]
        for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
        if case.get("name").startswith("policy: ")
    }
    assert found == {name: tags[status] for name, (_, _, status) in cases.items()}


def test_the_pytest_fixture(oarlock_sandbox, policy, workspace):
    (workspace / ".env").write_text("KEY=1")
    sandbox = oarlock_sandbox(policy('filesystem.hide = [".env"]'), workspace=workspace)
    sandbox.assert_denied("cat .env")
    sandbox.assert_allowed("touch new")
    assert sandbox.run(["ls"]).stdout == "new\n"
    with pytest.raises(AssertionError, match="command not found: catt"):
        sandbox.assert_denied("catt .env")
