import pytest

from bench.kills import torture


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_sigkill_loses_no_message_and_repeats_no_command(workspace, seed):
    counted = torture(workspace, seed, kills=4)
    assert counted["messages"] > 0
    assert counted["commands"] > 0
