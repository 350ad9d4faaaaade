"""A maintainer at the command line, a project with a bug, and models that follow a script."""

import json
from typing import NamedTuple

from support import user_messages

from oarlock.base.errors import OarlockError
from oarlock.base.folders import Folders
from oarlock.cli.commands.repo import main
from oarlock.cli.output.console import exit_status
from oarlock.cli.parsing import invoke
from oarlock.testing import Call
from oarlock.workflows.forge.tokens import store_token
from oarlock.workflows.settings import load_repo_settings

CALC = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.sh": "python3 -SBc 'import calc; assert calc.add(2, 3) == 5'\n",
    ".gitignore": "local.py\n",
}
TEST = "sh tests/test_calc.sh"
REPAIR = "sed -i 's/a - b/a + b/' calc.py"
JUDGEMENT = {
    "kind": "bug",
    "route": "fix",
    "labels": [],
    "questions": [],
    "duplicate_of": None,
    "reason": "It is clear.",
}
SPEC = {
    "name": "shout",
    "summary": "Prints its argument in capitals.",
    "language": "Python",
    "requirements": ["It prints its argument in capitals.", 'It keeps "quotes" and é.'],
    "test": "python3 -SB -m unittest -q",
    "checks": [{"name": "it shouts", "run": 'test "$(python3 -S shout.py hi)" = HI'}],
}
SHOUT = {
    "Lay out": "echo '# shout' > README.md",
    "Implement every": "echo 'import sys; print(sys.argv[-1].upper())' > shout.py",
    "Write tests": """cat > test_shout.py <<'END'
import subprocess, unittest
class Shout(unittest.TestCase):
    def test_capitals(self):
        self.assertEqual(subprocess.check_output(["python3", "-S", "shout.py", "a"]), b"A\\n")
END""",
}


class Models:
    """`answers` and `commands` are by a phrase of the prompt. The first that fits counts."""

    def __init__(self):
        self.answers = {"Which files": {"files": ["calc.py"]}}
        self.commands = {"Fix an issue": REPAIR} | SHOUT

    def __call__(self, request):
        prompt = user_messages(request)[0]
        if not request.get("tools"):
            answer = next((a for phrase, a in self.answers.items() if phrase in prompt), JUDGEMENT)
            return json.dumps(answer(prompt) if callable(answer) else answer)
        if any(message["role"] == "tool" for message in request["messages"]):
            return "The sign was wrong. Closes #2, @everyone."
        command = next(c for phrase, c in self.commands.items() if prompt.startswith(phrase))
        return Call("execute", command=command)


class Said(NamedTuple):
    status: int
    out: str
    error: str

    @property
    def json(self):
        assert self.out, self.error
        return json.loads(self.out)


class Maintainer:
    """Runs `oarlock repo` in this process."""

    def __init__(self, home, capfd):
        self.home, self._capfd = home, capfd

    def __call__(self, *arguments):
        self._capfd.readouterr()
        try:
            status, complaint = invoke(main.app, "repo", list(map(str, arguments))), ""
        except OarlockError as error:
            status, complaint = exit_status(error), str(error)
        out, error = self._capfd.readouterr()
        return Said(status, out, error + complaint)

    def configure(self, text):
        with (self.home / "repo.toml").open("a") as file:
            file.write(f"{text}\n")

    def states(self):
        return {one["id"]: one["state"] for one in self("gate", "list", "--all", "--json").json}

    def approve(self, *ids):
        for id in ids:
            said = self("gate", "approve", id)
            assert said.status == 0, said


def set_up(home, model_url, kind, url, project, read, write):
    """The project's table comes last, so that a test can add to it."""
    (home / "config.toml").write_text(f'[providers.scripted]\nbase_url = "{model_url}"\n')
    (home / "repo.toml").write_text(
        'small_model = "scripted/small"\nstrong_model = "scripted/strong"\n'
        f'[forges.hub]\nkind = "{kind}"\nurl = "{url}"\n[projects."{project}"]\ntest = "{TEST}"\n'
    )
    site = load_repo_settings(folders := Folders.find(home)).site("hub")
    store_token(folders, site, "read", read)
    store_token(folders, site, "write", write)
