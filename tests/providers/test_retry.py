"""How long a failing request is tried."""

import pytest

from oarlock.core.model import ModelError
from oarlock.providers.retry import RetrySchedule


def waits(kind, retry_after=None, limit=None, has_answered=False):
    """The delays before each retry of a request that always fails in the same way."""
    error = ModelError(kind, "no", retryable=True, retry_after=retry_after)
    schedule = RetrySchedule(limit, has_answered)
    delays = []
    while True:
        delay = schedule.record_failure(error)
        if not schedule.allows_retry(error):
            return delays
        delays.append(delay)


@pytest.mark.parametrize("retry_after", [None, 0, 19.2, 86_400])
def test_a_rate_limit_is_waited_out_for_about_ten_minutes_without_hammering(retry_after):
    delays = waits("rate_limit", retry_after)
    assert 540 <= sum(delays) <= 600
    assert len(delays) < 30


def test_a_server_error_is_tried_for_two_minutes():
    assert waits("server") == [0.5, 1, 2, 4, 8, 16, 32, 60]


def test_an_address_that_has_never_answered_is_given_up_sooner():
    assert sum(waits("network")) == 7.5
    assert sum(waits("network", has_answered=True)) == 123.5


@pytest.mark.parametrize("kind", ["rate_limit", "server"])
def test_the_users_number_of_retries_holds_for_every_failure(kind):
    assert len(waits(kind, limit=2)) == 2
    assert waits(kind, limit=0) == []
