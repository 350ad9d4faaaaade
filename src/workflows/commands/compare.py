"""This module checks a copy of the workspace, for `oarlock repo compare`."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.errors import ConfigError
from ...sandbox.paths import within
from .manifest import ManifestDiff, ProjectFolder, compare, load


def compare_copy(
    copy_folder: str,
    workspace: str,
    *,
    manifest_file: str | None,
    skip: Sequence[str],
    must_be_inside: bool,
) -> ManifestDiff:
    """Compare a folder with a stored manifest, or else with the workspace as it is now."""
    copy = ProjectFolder(copy_folder, workspace, skip)
    is_inside = within(copy.folder, workspace)
    if must_be_inside and not is_inside:
        raise ConfigError(f"{copy_folder} is outside the workspace. Name a folder in it.")
    if manifest_file:
        return compare(load(manifest_file), copy)

    expected = ProjectFolder(workspace, workspace, skip).manifest()
    if is_inside and copy.folder != workspace:  # a copy need not contain itself
        expected = {
            path: digest
            for path, digest in expected.items()
            if not within(f"{workspace}/{path}", copy.folder)
        }
    return compare(expected, copy)
