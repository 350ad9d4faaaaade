"""What is sent to GitHub, and what the stand-in answers, against GitHub's published description."""

import json
import re
import subprocess
import tarfile

import jsonschema
import pytest
from support import needs
from workflows.stand_in import REPO
from workflows.upkeep import CALC, JUDGEMENT, SPEC

from oarlock.base.structuring import structure
from oarlock.workflows.forge.client import Issue, Pull, Repository
from oarlock.workflows.spec import Spec

pytestmark = [pytest.mark.downloads, needs("npm", "git")]
PACKAGE = "@octokit/openapi@24.0.0"


class Description:
    def __init__(self, document):
        self._document = document

    def resolved(self, node):
        while "$ref" in node:
            _, *keys = node["$ref"].split("/")
            node = self._document
            for key in keys:
                node = node[key]
        return node

    def operation(self, method, path):
        """Of the templates that fit, the one with the fewest blanks."""
        fitting = [
            t for t in self._document["paths"] if re.fullmatch(re.sub(r"{.*?}", "[^/]+", t), path)
        ]
        return self._document["paths"][min(fitting, key=lambda t: t.count("{"))][method.lower()]

    def content(self, node):
        return self.resolved(node)["content"]["application/json"]

    def example(self, path):
        examples = self.content(self.operation("GET", path)["responses"]["200"])["examples"]
        value = self.resolved(next(iter(examples.values())))["value"]
        return self.resolved(value)["value"] if "$ref" in value else value

    def validate(self, value, schema, is_whole=True):
        """No field may be unknown. Unless `is_whole`, fields may be left out."""
        schema = self.resolved(schema)
        if value is None:
            assert schema.get("nullable"), schema
        elif "allOf" in schema:  # an issue, and extras that nothing here has
            self.validate(value, schema["allOf"][0], is_whole)
        elif choices := schema.get("oneOf") or schema.get("anyOf"):
            assert any(self._fits(value, choice, is_whole) for choice in choices), value
        else:
            own = ("type", "enum", "minItems", "maxLength", *["required"] * is_whole)
            jsonschema.validate(value, {key: schema[key] for key in own if key in schema})
            for item in value if isinstance(value, list) else ():
                self.validate(item, schema["items"], is_whole)
            for name, item in value.items() if isinstance(value, dict) else ():
                assert name in schema["properties"], name
                self.validate(item, schema["properties"][name], is_whole)

    def _fits(self, *arguments):
        try:
            self.validate(*arguments)
        except (AssertionError, jsonschema.ValidationError):
            return False
        return True


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tgz"))) as archive:
        return Description(json.load(archive.extractfile("package/generated/api.github.com.json")))


def test_every_request_and_reply_fits(github, repo, forge, models, workspace):
    forge.add_repo(REPO, CALC, allow_merge_commit=False, allow_squash_merge=True)
    for title in ("add subtracts", "Spam", "Third"):
        forge.file_issue(title)
    models.answers |= {
        "Spam": JUDGEMENT | {"route": "close", "labels": ["bug"]},
        "Give searches": {"queries": ["calc"]},
    }
    repo.approve(*repo("triage", "--all", "--no-duplicates", "--json").json[1]["requests"])
    repo.approve(*repo("fix", 1, "--merge", "--json").json["requests"])
    repo("scout", "sums", "--language", "Go")
    (workspace / "spec.toml").write_text(structure(SPEC, Spec).as_toml())
    for owner in ("acme", "club"):
        publish = ("--out", owner, "--publish", f"{owner}/shout")
        repo.approve(*repo("new", "spec.toml", *publish, "--json").json["requests"])

    used = set()
    for sent in (exchange for exchange in forge.exchanges if ".git/" not in exchange.path):
        operation = github.operation(sent.method, sent.path)
        used.add(operation["operationId"])
        known = {one["name"]: one for one in map(github.resolved, operation.get("parameters", []))}
        for name, text in sent.query.items():
            github.validate(int(text) if text.isdecimal() else text, known[name]["schema"])
        if sent.body is not None:
            github.validate(sent.body, github.content(operation["requestBody"])["schema"])
        reply = github.content(operation["responses"][str(sent.status)])
        github.validate(sent.reply, reply["schema"], is_whole=False)
    assert len(used) == 16, sorted(used)


def test_the_descriptions_own_examples_are_understood(github):
    issue = github.example("/repos/a/b/issues/1")
    assert Issue.from_json(issue)[1:4] == (issue["title"], issue["body"], ("bug",))
    assert Pull.from_json(github.example("/repos/a/b/pulls")[0]).base == "master"
    assert Repository.from_json(github.example("/repos/a/b")).licences == ("MIT",)
    assert (
        Repository.from_json(github.example("/search/repositories")["items"][0]).language
        == "Assembly"
    )
