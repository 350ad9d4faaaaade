from contextlib import closing

import pytest
from workflows.stand_in import READ, REPO, WRITE, StandIn
from workflows.upkeep import Maintainer, Models, set_up

from oarlock.base.folders import Folders
from oarlock.testing import ScriptedModel
from oarlock.workflows.context import RepoContext


@pytest.fixture
def forge(tmp_path):
    with StandIn(tmp_path / "forge") as forge:
        forge.add_repo(REPO)
        yield forge


@pytest.fixture
def models():
    with ScriptedModel(models := Models()) as server:
        models.url, models.requests = server.url, server.requests
        yield models


@pytest.fixture
def repo(home, forge, models, capfd, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    set_up(home, models.url, "github", forge.url, REPO, READ, WRITE)
    return Maintainer(home, capfd)


@pytest.fixture
def context(repo):
    with closing(RepoContext(Folders.find(), print)) as context:
        yield context
