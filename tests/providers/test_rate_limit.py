"""These test the rate limiter alone, on a clock that jumps over every wait."""

import pytest
import trio

from oarlock.providers.rate_limit import RateLimiter, RateLimiters


async def start_times(limiter, count, requester="another session"):
    """Make `count` requests at once, each of one second. Return when each was let through."""
    times = []

    async def request():
        async with limiter.request(requester):
            times.append(trio.current_time())
            await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(request)
    return times


async def refuse_a_burst(limiter, size, seconds):
    """Have `size` requests in flight together, and have the provider refuse them all."""

    async def refused_request():
        with pytest.raises(ConnectionError):
            async with limiter.request("a refused session"):
                await trio.sleep(1)
                raise ConnectionError
        limiter.hold(seconds)

    async with trio.open_nursery() as nursery:
        for _ in range(size):
            nursery.start_soon(refused_request)


async def test_nothing_is_limited_before_the_first_refusal(autojump_clock):
    assert set(await start_times(RateLimiter(), 100)) == {0}


async def test_a_hold_delays_other_sessions_for_the_time_asked(autojump_clock):
    limiter = RateLimiter()
    limiter.hold(30, "the refused session")
    assert await start_times(limiter, 1) == [30]


async def test_the_refused_session_is_left_to_wait_by_itself(autojump_clock):
    limiter = RateLimiter()
    refused = object()
    limiter.hold(30, refused)
    assert await start_times(limiter, 1, requester=refused) == [0]


async def test_a_shorter_hold_does_not_end_a_longer_one(autojump_clock):
    limiter = RateLimiter()
    limiter.hold(30)
    limiter.hold(5)
    assert await start_times(limiter, 1) == [30]


async def test_a_request_that_is_waiting_also_waits_for_an_extension(nursery, autojump_clock):
    async def extend():
        await trio.sleep(5)
        limiter.hold(20)

    limiter = RateLimiter()
    limiter.hold(10)
    nursery.start_soon(extend)
    assert await start_times(limiter, 1) == [25]


async def test_a_request_that_waits_for_a_slot_obeys_a_hold_that_begins_meanwhile(
    nursery, autojump_clock
):
    async def hold_again():
        await trio.sleep(10.5)
        limiter.hold(20)

    limiter = RateLimiter()
    limiter.hold(10)  # this leaves one slot
    nursery.start_soon(hold_again)
    assert await start_times(limiter, 2) == [10, 30.5]


async def test_a_refused_burst_halves_the_requests_in_flight_once(autojump_clock):
    limiter = RateLimiter()
    await refuse_a_burst(limiter, size=8, seconds=10)
    times = await start_times(limiter, 8)
    assert times.count(11) == 4


async def test_one_request_gets_through_however_many_were_refused(autojump_clock):
    limiter = RateLimiter()
    for _ in range(5):
        await refuse_a_burst(limiter, size=1, seconds=0)
    assert await start_times(limiter, 1) == [5]


async def test_each_round_of_successes_allows_about_one_more_request(autojump_clock):
    limiter = RateLimiter()
    await refuse_a_burst(limiter, size=8, seconds=10)
    times = await start_times(limiter, 40)
    assert [times.count(second) for second in range(11, 16)] == [4, 4, 5, 6, 7]


async def test_only_a_request_that_raises_nothing_is_a_success(autojump_clock):
    limiter = RateLimiter()
    await start_times(limiter, 2)
    await refuse_a_burst(limiter, size=3, seconds=0)
    assert limiter.successes == 2


async def test_a_cancelled_request_frees_its_slot(autojump_clock):
    limiter = RateLimiter()
    limiter.hold(0)  # this leaves one slot
    with trio.move_on_after(5):
        async with limiter.request("a cancelled session"):
            await trio.sleep_forever()
    assert await start_times(limiter, 1) == [5]


async def test_a_hold_concerns_only_its_own_provider(autojump_clock):
    limiters = RateLimiters()
    limiters.hold("a", 30, "the refused session")
    assert await start_times(limiters["b"], 1) == [0]
    assert await start_times(limiters["a"], 1) == [30]


async def test_a_hold_is_announced_unless_it_came_from_another_process(autojump_clock):
    limiters = RateLimiters()
    announced = []
    limiters.on_hold = lambda provider, seconds: announced.append((provider, seconds))
    limiters.hold("a", 30, "the refused session")
    limiters["b"].hold(10)
    assert announced == [("a", 30)]
