"""This module notices when the workspace is deleted or replaced on the host."""

from __future__ import annotations

import os

from ..base.errors import SandboxError


class WorkspaceHandle:
    """The handle holds the workspace open, so that a new folder cannot reuse its inode."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, os.O_PATH)
        except OSError as error:
            raise self._unreachable(error) from error

    def close(self) -> None:
        os.close(self._descriptor)

    def check(self) -> None:
        """Raise SandboxError unless the path still leads to the folder that was opened."""
        try:
            now = os.stat(self._path)
        except OSError as error:
            raise self._unreachable(error) from error
        if not os.path.samestat(now, os.fstat(self._descriptor)):
            raise SandboxError(
                f"the workspace {self._path} was replaced while it was in use. "
                "To work in the new folder, start Oarlock again or resume the session."
            )

    def _unreachable(self, error: OSError) -> SandboxError:
        if isinstance(error, FileNotFoundError):
            cause = "was deleted or moved while it was in use"
        else:
            cause = f"cannot be reached ({error.strerror})"
        return SandboxError(
            f"the workspace {self._path} {cause}. "
            "Restore it, then start Oarlock again or resume the session."
        )
