"""How a policy is read, and what is said about a wrong one."""

import pytest
from support import cli

from oarlock.sandbox import ConfigError, load_policy, open_sandbox
from oarlock.sandbox.backends.restrictions import diagnose
from oarlock.sandbox.policy.hosts import HostRule

WHOLE = """
[filesystem]
read = ["~/datasets"]
hide = ["**/.env"]
git = "commit"
[network]
mode = "allow-list"
allow = ["*.example.com", "localhost:8080"]
publish = [3000]
[environment]
pass = ["CI"]
set = { TZ = "UTC" }
[limits]
seconds = 600
memory = "2G"
processes = 512
[[tests]]
name = "one"
run = '''
true
'''
expect = "allowed"
"""


@pytest.mark.parametrize("text", [WHOLE, "\ufeff" + WHOLE.replace("\n", "\r\n")])
def test_a_whole_policy_loads_however_it_was_saved(policy, text):
    loaded = load_policy(policy(text))
    assert (loaded.limits.memory, loaded.environment.pass_) == (2 << 30, ("CI",))
    assert (loaded.network.publish, loaded.tests[0].run) == ((3000,), "true\n")
    assert loaded.cite("network", "allow").endswith("policy.toml:8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[filesytem]", ":1: filesytem: unknown key; did you mean 'filesystem'?"),
        ("[filesystem]\nhidden = []", ":2: filesystem.hidden: unknown key; did you mean 'hide'?"),
        ("[environment]\npas = []", "did you mean 'pass'?"),
        ('name = "x"', "name: unknown key"),
        ('filesystem.read = "/data"', "filesystem.read: expected a list"),
        ("filesystem.read = [1]", "filesystem.read[1]: expected a string"),
        ('filesystem.git = "comit"', "did you mean 'commit'?"),
        ('network.mode = "allowlist"', "did you mean 'allow-list'?"),
        ('network.allow = ["a.test"]', 'set mode = "allow-list"'),
        ('network = { mode = "allow-list", allow = ["https://a.test/x"] }', "no scheme or path"),
        ('network = { mode = "allow-list", allow = ["localhost"] }', "needs a port"),
        ('network = { mode = "host", publish = [80] }', "already shares every port"),
        ("network.publish = [70000]", "not a port"),
        ('filesystem = { read = ["a/"], write = ["a"] }', "also under read"),
        ('filesystem = { workspace = "read", git = "commit" }', "a commit needs"),
        ('filesystem = { write = ["d/e"], hide = ["d"] }', "is hidden by 'd'"),
        ('filesystem.hide = [".."]', "would hide the workspace"),
        ('filesystem.read = ["/"]', "list the folders"),
        ('filesystem.read = ["../oarlock-home"]', "Oarlock's own files"),
        ('filesystem.read = ["planted"]', "a link that a sandbox could change"),
        ('filesystem.root = "nowhere"', "sandbox import"),
        ('environment = { pass = ["A"], set = { A = "1" } }', "also under set"),
        ("environment.set.PORT = 80", "environment.set.PORT: expected a string"),
        ('limits.memory = "lots"', 'limits.memory: expected a size such as "512M"'),
        ("limits.memory = 2048", "add the unit"),
        ("limits.seconds = true", "expected a number"),
        ("limits.processes = 0", "at least 4"),
        (
            '[[tests]]\nname = "a"\nrun = "b"\nexpect = "allowed"\n[[tests]]\nname = "c"',
            ":5: tests[2].run",
        ),
    ],
)
async def test_a_wrong_policy_names_the_file_the_key_and_the_remedy(
    policy, workspace, text, message
):
    (workspace / "d/e").mkdir(parents=True)
    (workspace / "planted").symlink_to("/var")
    with pytest.raises(ConfigError) as caught:
        async with open_sandbox(workspace, policy=policy(text)):
            pass
    assert message in str(caught.value) and "policy.toml" in str(caught.value)


@pytest.mark.parametrize("command", ["run -- true", "explain", "test"])
def test_a_wrong_policy_is_exit_2(policy, command):
    name, *rest = command.split()
    assert cli("sandbox", name, "--policy", policy("[filesytem]"), *rest).returncode == 2


@pytest.mark.parametrize("command", ["run -- true", "explain", "test"])
def test_a_misspelled_built_in_policy_is_suggested(command):
    name, *rest = command.split()
    assert "did you mean 'develop'?" in cli("sandbox", name, "--policy", "devlop", *rest).stderr


def test_the_repr_of_a_policy_stays_the_same_since_it_is_a_cache_key():
    assert repr(load_policy("develop")) == (
        "Policy(filesystem=Filesystem(read=(), write=(), hide=(), git='commit', root=None, "
        "workspace='write', caches=True), "
        "network=Network(mode='allow-list', allow=(), publish=(), ask=True), "
        "environment=Environment(pass_=(), set={}), "
        "limits=Limits(seconds=None, memory=None, processes=None, tmp=None, log=None), "
        "rules=(), tests=(), protect=(), name='develop', file=None)"
    )


@pytest.mark.parametrize(
    ("entry", "allowed", "denied"),
    [
        (
            "Example.COM.",
            ["example.com:80", "example.com:443"],
            ["example.com:22", "a.example.com:80"],
        ),
        ("*.a.test:8", ["b.a.test:8", "c.b.a.test:8"], ["a.test:8", "ba.test:8", "b.a.test:80"]),
        ("*", ["any.test:443"], ["10.0.0.1:443", "localhost:80", "[::ffff:127.0.0.1]:80"]),
        ("a.test:*", ["a.test:22"], ["b.test:22"]),
        ("localhost:8", ["127.0.0.1:8", "[::1]:8"], ["127.0.0.2:8", "localhost:9"]),
        ("bücher.test", ["xn--bcher-kva.test:80"], ["bucher.test:80"]),
    ],
)
def test_a_host_rule_matches_only_what_it_names(entry, allowed, denied):
    rule = HostRule.parse(entry)
    assert [host for host in allowed + denied if rule.matches(*HostRule.parse(host))] == allowed


@pytest.mark.parametrize(
    ("path", "content", "remedy"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", "Ubuntu 24.04"),
        (".dockerenv", "", "--security-opt seccomp=unconfined"),
        ("proc/sys/kernel/osrelease", "4.4.0-19041-Microsoft", "wsl --set-version"),
        ("proc/sys/kernel/osrelease", "5.4.0-generic", "5.12"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"),
    ],
)
def test_a_restricted_host_is_named_with_its_fix(tmp_path, path, content, remedy):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(content)
    assert remedy in diagnose(tmp_path)
