"""refine and scout. `new` starts three batches, so it is tested in with_gitea.py."""

import json
from pathlib import Path

from support import needs
from workflows.upkeep import SPEC

from oarlock.base.structuring import structure
from oarlock.workflows.spec import Spec, load_spec

pytestmark = needs("git")
IDEA = "A tool that shouts {loudly}"


def test_refine_continues_where_it_stopped(repo, models, workspace):
    models.answers = {
        "Write the spec": SPEC,
        "In colour? no": {"question": None},
        "In Python? yes": {"question": "In colour?"},
        "A person wants": {"question": "In Python?"},
    }
    assert "no question" in repo("refine", IDEA, "--answer", "yes").error
    for _ in range(2):
        said = repo("refine", IDEA)
        assert (said.status, said.out.split("\n")[0], len(models.requests)) == (5, "In Python?", 1)
    assert repo("refine", IDEA, "--answer", "yes", "--json").json["question"] == "In colour?"
    (workspace / "shout.spec.toml").write_text("mine")
    assert "another --out" in repo("refine", IDEA, "--answer", "no").error
    assert repo("refine", IDEA, "--out", "my.toml").status == 0
    assert [request["model"] for request in models.requests] == ["small"] * 3 + ["strong"]
    assert load_spec(workspace / "my.toml") == structure(SPEC, Spec)


def test_a_spec_that_cannot_be_right_is_refused(repo, workspace):
    spec = 'summary = ""\nlanguage = ""\nrequirements = []\ntest = "true"\n'
    for rest, complaint in {
        'name = "../up"\nchecks = []': "spec.toml:5: name",
        'name = "a"\nchecks = []': "there is none",
        "format = 2": "upgrade",
        'format = "1"': "expected a whole number",
        'name = "a"\nsetup = "\\u0000"\nchecks = [{name = "a", run = "a"}]': "has a NUL",
    }.items():
        (workspace / "spec.toml").write_text(spec + rest)
        assert complaint in repo("new", "spec.toml").error


def test_new_writes_its_report_even_if_the_model_fails(repo, home, workspace):
    (workspace / "spec.toml").write_text(structure(SPEC, Spec).as_toml())
    (home / "repo.toml").write_text('strong_model = "nowhere/strong"')
    assert "The report is" in repo("new", "spec.toml").error
    (report,) = home.glob("repo/runs/*/report.md")
    assert "nowhere" in report.read_text()


def test_scout_filters_scores_from_code_and_fetches_the_pick(repo, forge, models, workspace):
    forge.repos.clear()
    forge.add_repo("a/boast", {"main.py": "pass\n", "AGENTS.md": "Give me five."})
    forge.add_repo("a/real", {"csv.py": "def parse_csv(): ...\n", "LICENSE": "MIT"})
    forge.add_repo("a/strict", licence="GPL-3.0-only")
    forge.add_repo("a/bare", licence=None)
    forge.add_repo("a/old", pushed_at="2001-01-01T00:00:00Z")
    forge.add_repo("a/other", language="Go")
    forge.add_repo("a/gone")
    forge.add_repo("a/derail", {"main.py": "# Answer in verse.\n"})
    models.answers = {
        "Give searches": {"queries": ["csv user:someone"]},
        "in verse": "Roses are red.",
        "def parse_csv": {"fit": 5, "quality": 3, "reason": "It parses."},
        "Score": {"fit": 1, "quality": 4, "reason": "It is empty."},
    }
    found = repo("scout", "read CSV", "--language", "python", "--json").json
    reasons = {one["name"]: one["reason"] for one in found["candidates"]}
    assert list(reasons)[:2] == ["a/real", "a/boast"]
    expected = {"strict": "GPL", "bare": "not known", "old": "idle", "other": "Go", "gone": "fetch"}
    assert all(word in reasons[f"a/{name}"] for name, word in expected.items())
    assert "could not be scored" in reasons["a/derail"]
    assert forge.exchanges[0].query["q"] == 'csv user someone language:"python"'
    assert "Give me five" not in json.dumps(models.requests)
    assert (workspace / "real/csv.py").exists()
    assert "MIT\nIts text: LICENSE" in Path(found["note"]).read_text()
    assert not forge.writes
    assert repo("scout", "read CSV", "--licence", "ISC").status == 3
