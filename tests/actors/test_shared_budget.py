"""These test a budget, and the sharing of one among requests, without a session."""

import math

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from oarlock.actors.budget import SharedBudget
from oarlock.actors.model_client import ModelClient, PartialReply
from oarlock.core.budget import Budget, Spent
from oarlock.core.messages import AssistantMessage, Tokens
from oarlock.core.model import Endpoint, ModelError, Request
from oarlock.providers.rate_limit import RateLimiters

ENDPOINT = Endpoint(provider="p", id="m", base_url="", max_tokens=1000)


def test_a_reply_may_have_what_the_prompt_leaves():
    allowance = Budget(tokens=1000).allowance(Spent(tokens=300), prompt_tokens=200, price=None)
    assert allowance.tokens == 500
    assert "--max-tokens" in allowance.overrun.text


def test_a_cost_limit_is_turned_into_tokens_by_the_price():
    def price(tokens):
        return (tokens.prompt + 5 * tokens.completion) / 1024

    assert Budget(cost=1).allowance(Spent(), prompt_tokens=24, price=price).tokens == 200


def test_a_limit_on_steps_does_not_limit_a_reply():
    assert Budget(steps=5).allowance(Spent(steps=5), 200, None) == (math.inf, None)


async def test_a_prompt_that_cannot_be_paid_for_is_refused():
    budget = SharedBudget(Budget(tokens=1000), lambda: Spent(tokens=900))
    with pytest.raises(ModelError, match="budget of 1,000 tokens is spent"):
        await budget.reserve("parent", ENDPOINT, prompt_tokens=100)


async def test_a_request_waits_for_room_that_another_has_reserved(nursery):
    budget = SharedBudget(Budget(tokens=2000), Spent)
    budget.share()
    allowed = []

    async def request(holder):
        allowance = await budget.reserve(holder, ENDPOINT, prompt_tokens=100)
        allowed.append((holder, allowance.tokens))

    await request("first")
    nursery.start_soon(request, "second")
    await wait_all_tasks_blocked()
    assert allowed == [("first", 1000)]

    budget.release("first")
    await wait_all_tasks_blocked()
    assert allowed == [("first", 1000), ("second", 1000)]


async def test_a_reply_of_long_tokens_is_not_cut_while_the_budget_has_room():
    class Model:
        endpoint = ENDPOINT

        async def generate(self, request, listener):
            text = "x" * 4500
            listener.text(text)
            await trio.lowlevel.checkpoint()
            return AssistantMessage(text), Tokens(10, 900)

    budget = SharedBudget(Budget(tokens=1_000_000), Spent)
    budget.share()
    client = ModelClient(Model(), budget, RateLimiters(), None)
    response = await client.ask(Request("", []), PartialReply(None))
    assert response.reply.stop == "end"
