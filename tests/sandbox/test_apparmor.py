"""What doctor says where AppArmor restricts user namespaces, as on Ubuntu 24.04."""

from functools import partial

import pytest
from support import make_files, needs

from oarlock.base.errors import SandboxError
from oarlock.doctor import host
from oarlock.sandbox.backends import bubblewrap, restrictions
from oarlock.sandbox.backends.namespaces import Namespaces
from oarlock.sandbox.backends.registry import choose_backend

pytestmark = needs("bwrap")

ENABLED = "/etc/apparmor.d/bwrap-userns-restrict"


def refuse(monkeypatch, backend):
    async def launch(*_):
        raise SandboxError("/proc/self/uid_map: Operation not permitted")

    monkeypatch.setattr(backend, "launch", launch)
    monkeypatch.setattr(backend, "_works", False)


@pytest.fixture(autouse=True)
def ubuntu(tmp_path, monkeypatch):
    """The root of a host with the restriction, which always refuses the namespaces backend."""
    make_files(tmp_path, {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"})
    diagnose = partial(restrictions.diagnose, tmp_path)
    monkeypatch.setattr(restrictions, "diagnose", diagnose)
    monkeypatch.setattr(bubblewrap, "diagnose", diagnose)
    refuse(monkeypatch, Namespaces)
    return tmp_path


def test_the_fix_is_the_profile_and_not_the_switch_for_the_whole_machine(monkeypatch):
    refuse(monkeypatch, bubblewrap.Bubblewrap)
    (fix,) = {finding.fix for finding in host.check_sandbox(None)}
    assert fix.split(" && ") == [
        "sudo apt install bubblewrap apparmor-profiles",
        f"sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict {ENABLED}",
        f"sudo apparmor_parser -r {ENABLED}",
    ]


def test_a_profile_that_is_there_already_is_not_overwritten(ubuntu, monkeypatch):
    refuse(monkeypatch, bubblewrap.Bubblewrap)
    make_files(ubuntu, {ENABLED.lstrip("/"): ""})
    (fix,) = {finding.fix for finding in host.check_sandbox(None)}
    assert fix == f"sudo apt install bubblewrap && sudo apparmor_parser -r {ENABLED}"


def test_once_bubblewrap_works_doctor_asks_for_nothing_more():
    assert [finding.status for finding in host.check_sandbox(None)] == ["ok", "ok"]


async def test_once_bubblewrap_works_auto_picks_it():
    assert (await choose_backend("auto")).name == "bubblewrap"
