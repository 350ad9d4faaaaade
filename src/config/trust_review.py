"""This module shows a user what trusting a project allows, and grants it, for `oarlock trust`."""

from __future__ import annotations

from typing import NamedTuple

from ..base.errors import ConfigError
from ..base.folders import Folders
from . import trust
from .keys import is_literal, without_secrets
from .settings import load_layers


class TrustReview(NamedTuple):
    """These fields are the keys of `trust --json`."""

    workspace: str
    trusted: bool
    files: list[str]  # that the trust covers
    changed: list[str]  # since the project was last trusted
    settings: dict[str, str]  # by dotted key, without secrets


def review_project(folders: Folders, workspace: str) -> TrustReview:
    return _review(folders, trust.ProjectTrust(folders, workspace))


def trust_project(folders: Folders, workspace: str) -> TrustReview:
    """Trust the project as it is now, and return what that covers. Raises ConfigError."""
    project = trust.ProjectTrust(folders, workspace)
    if not project.digests:
        covered = " or ".join(trust.TRUSTED_FOLDERS)
        raise ConfigError(f"{workspace} has no {covered}, so there is nothing to trust.")
    load_layers(folders, project.config())  # a wrong file is refused: it would stop every run here
    review = _review(folders, project)
    trust.grant(folders, project)
    return review._replace(trusted=True)


def _review(folders: Folders, project: trust.ProjectTrust) -> TrustReview:
    trusted_digests = trust.trusted_digests(folders, project.workspace)
    changed = []
    if trusted_digests is not None:
        changed = project.changes(trusted_digests)
    return TrustReview(
        workspace=project.workspace,
        trusted=trusted_digests is not None and not changed,
        files=sorted(name for name, digest in project.digests.items() if digest != "folder"),
        changed=changed,
        settings=_settings_without_secrets(project),
    )


def _settings_without_secrets(project: trust.ProjectTrust) -> dict[str, str]:
    config = project.config()
    if config is None:
        return {}
    settings = {}
    for key, value in trust.strings_in(config.data):
        if trust.is_secret(key) and is_literal(value):
            value = "(written in the file, where the agent can read it)"
        elif key[-1] == "base_url":
            value = without_secrets(value)
        settings[".".join(map(str, key))] = value
    return settings
