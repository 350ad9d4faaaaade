"""A module-scoped fixture starts before the `home` fixture, so it must isolate itself."""

import contextlib

import pytest

from oarlock.config.models.presets import VARIABLES

OTHER_VARIABLES = ("OARLOCK_API_KEY", "OARLOCK_CONFIG", "OARLOCK_OTEL", "TAVILY_API_KEY")


@contextlib.contextmanager
def isolated_workspace(tmp_path_factory):
    """Yield an empty workspace, with a new Oarlock home and none of the user's settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OARLOCK_HOME", str(tmp_path_factory.mktemp("oarlock-home")))
        patch.setenv("OARLOCK_DEBUG", "1")
        for name in (*VARIABLES, *OTHER_VARIABLES):
            patch.delenv(name, raising=False)
        yield tmp_path_factory.mktemp("project")
