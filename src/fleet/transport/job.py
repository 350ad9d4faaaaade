"""What a batch sends to a worker, and the result that comes back."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ...base.errors import OarlockError
from ...base.folders import Folders
from ...core.messages import Json
from ...core.projector import Usage
from ...runtime.spec import SessionSpec
from ...sandbox.policy.definition import Policy

STATE = ".state"  # in the batch's folder. No task's id starts with a dot


class WorkerConfig(NamedTuple):
    """A worker's, for its life."""

    version: str
    sandbox: str
    commands: int  # how many may run at once
    keep: bool
    # A worker on another machine has neither, and sends its files over the link.
    out: Path | None
    folders: Folders | None


class TaskSource(NamedTuple):
    folder: str  # on the batch's machine
    digest: str
    at: str  # the path that a copy has in its sandbox


class TaskSetup(NamedTuple):
    command: str
    policy: Policy


class Job(NamedTuple):
    id: str
    task: str
    digest: str  # of the task
    repeat: int
    prompt: str
    spec: SessionSpec
    setup: TaskSetup | None
    outputs: tuple[str, ...]
    secrets: tuple[str, ...]  # paths to hide, should a policy show them

    def result(self, status: str, error: OarlockError | None = None) -> Json:
        """Its line in results.jsonl, for a run that never began."""
        return {
            "id": self.id,
            "status": status,
            "text": "",
            "verified": None,
            "error_kind": error and error.kind,
            "error": error and str(error),
            "usage": Usage().describe(),
            "seconds": 0,
            "session": None,
            "task": self.task,
            "model": self.spec.endpoint.reference,
            "task_digest": self.digest,
            "repeat": self.repeat,
        }
