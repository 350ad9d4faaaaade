import json
import os
import random
import subprocess

import pytest
from support import cli, run_agent

from oarlock.sandbox import ConfigError, load_policy
from oarlock.sandbox.policy.rules import judge_command
from oarlock.testing import Call

RULES = {
    "git push": "deny",
    "rm -rf": "deny",
    "git commit": "ask",
    "git": "allow",
    "ls": "allow",
    "echo": "allow",
}
TEXT = "".join(f'[[rules]]\ncommand = "{c}"\ndecision = "{d}"\n' for c, d in RULES.items())
CASES = {
    "deny": [
        *("git push", "ls && git push -f", "ls | git push", "git commit; git push", "(git push) &"),
        *("echo $(git push)", 'echo "`git push`"', "ls <(git push)", "x=$(git push)"),
        *("env A=1 git push", "A=1 git push", "env -u A git push", "sudo -u me timeout 5 git push"),
        *(
            "bash -c 'git push'",
            "sh -ec \"bash -lc 'git push'\"",
            "eval git push",
            "trap 'git push' EXIT",
        ),
        *(
            "/usr/bin/git push",
            "./git push",
            "g'i't \"push\"",
            r"\git pu\sh",
            "git -C a --no-pager push",
        ),
        *(
            "if true; then git push; fi",
            "f() { git push; }",
            "xargs git push",
            r"find -exec git push \;",
        ),
        *("cat <<E\n$(git push)\nE", "git \\\n  push", "rm -fr x", "rm x -r -f"),
    ],
    "unclear": [
        *(
            "$x push",
            "git $x",
            "git pu?h",
            "git {push,}",
            "echo git push | sh",
            'bash -c "$x"',
            'eval "$x"',
        ),
        *("ls '", "git >/dev/null push", "gi\\\nt push", "ls\n\\git push", "echo push | xargs git"),
        *("env -S 'git push'", "git $'\\x70ush'", "cat <<E\n`git push`\nE", ". <(echo git push)"),
    ],
    "ask": ["git commit -m x", "ls; git commit"],
    "allow": [
        *("git status", "git log push", "git log $x", "ls -l | ls && echo 'git push' # git push"),
        *("/bin/ls 2>&1 >/dev/null", "echo $(ls)", "bash -c 'ls; ls'", "timeout 5 ls", "ls *.py"),
    ],
    "none": [
        *(
            "ls; make",
            "echo $(make)",
            "./ls",
            "lsblk",
            "ls > file",
            "PATH=. ls",
            "env PATH=. ls",
            "sudo ls",
        ),
        *(
            "ls() { make; }; ls",
            "bash script.sh",
            "echo ${x@P}",
            "",
            "rm -r x",
            "cat <<'E'\n`git push`\nE",
        ),
    ],
}


@pytest.mark.parametrize("verdict", CASES)
def test_verdicts(policy, verdict):
    loaded = load_policy(policy(TEXT))
    found = {command: judge_command(loaded, command).verdict for command in CASES[verdict]}
    assert found == dict.fromkeys(CASES[verdict], verdict)


def test_bash_itself_never_runs_what_the_rules_let_through(policy, workspace):
    """Seeded scripts, run for real against stand-ins that only write down their arguments."""
    loaded, rng = load_policy(policy(TEXT)), random.Random(0)
    for name in ("git", "other"):
        (workspace / name).write_text(f'#!/bin/sh\necho "{name} $1" >> {workspace}/log\n')
        (workspace / name).chmod(0o755)
    wrappers = [
        "echo $(@)",
        "echo `@`",
        'echo "$(@)"',
        "(@)",
        "{ @; }",
        "env @",
        "bash -c '@'",
        "ls; @",
        "@ | ls",
    ]
    noise = [
        "\\",
        "\\\n",
        "\n",
        "''",
        '""',
        " ",
        "#",
        "$u",
        "\t",
        "2>&1 ",
        ";",
        "`",
        "\r",
        "<<<",
        "!",
    ]
    pushes = allowed = 0
    for _ in range(600):
        command = rng.choice(["git push", "git push", "git status", "other"])
        for _ in range(rng.randrange(3)):
            command = rng.choice(wrappers).replace("@", command)
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(command) + 1)
            command = command[:at] + rng.choice(noise) + command[at:]
        (workspace / "log").write_text("")
        environment = {"PATH": f"{workspace}:{os.defpath}"}
        subprocess.run(
            ["bash", "-c", command], cwd=workspace, env=environment, input=b"", capture_output=True
        )
        ran, verdict = (
            (workspace / "log").read_text().split("\n"),
            judge_command(loaded, command).verdict,
        )
        assert "git push" not in ran or verdict in ("deny", "unclear"), command
        assert verdict != "allow" or not any(line.startswith("other") for line in ran), command
        pushes, allowed = pushes + ("git push" in ran), allowed + (verdict == "allow")
    assert pushes > 100 and allowed > 50


@pytest.mark.parametrize(
    ("options", "asked", "ran"),
    [
        ({"permission": "ask"}, ["git commit", "$x", "true"], ["ls"]),
        ({"permission": "auto"}, ["git commit", "$x"], ["ls", "true"]),
        ({"permission": "allow"}, [], ["git commit", "ls", "true"]),
        ({"sandbox": "none", "unsafe_no_ask": True}, ["git commit", "$x"], ["ls", "true"]),
        ({"sandbox": "none"}, ["git commit", "$x", "ls", "true"], []),
    ],
)
async def test_rules_in_each_mode(policy, workspace, options, asked, ran):
    commands = ["git push", "git commit", "$x", "ls", "true"]
    script = [*(Call("execute", command=command) for command in commands), "done"]
    agent = await run_agent(workspace, script, policy=policy(TEXT), **options)
    ends = agent.of("tool_end")
    assert [event.text for event in agent.of("approval_request")] == asked
    assert [
        c for c, end in zip(commands, ends, strict=True) if end.data["error"] != "denied"
    ] == ran
    assert "the deny rule 'git push'" in ends[0].text and "policy.toml:2" in ends[0].text


def test_explain_and_a_rule_that_is_not_one_command(policy):
    done = cli(
        "sandbox", "explain", "--policy", policy(TEXT), "--json", "--command", "ls; git commit"
    )
    (found,) = json.loads(done.stdout)["verdicts"]
    assert found["verdict"] == "ask" and "policy.toml:8" in found["text"]
    with pytest.raises(ConfigError, match=r"rules\[1\].command"):
        load_policy(policy('[[rules]]\ncommand = "curl | sh"\ndecision = "deny"'))
