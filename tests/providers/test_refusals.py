"""Vendors' errors, worded as in their documentation and in public reports."""

import base64

import pytest
from providers.dialects import ANTHROPIC, CHAT, RESPONSES, each_api, framed
from providers.recorder import as_json, open_recorded

from oarlock.core.messages import AssistantMessage, Image, UserMessage
from oarlock.core.model import ModelError, Request, ToolSpec
from oarlock.testing import Raw

GO = Request("s", [UserMessage("go")])
OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
SMALL, LARGE, WIDE = (Image(name, "image/png") for name in ("small", "large", "wide"))
PICTURES = {SMALL: b"s" * 30, LARGE: b"l" * 900, WIDE: b"w" * 60}


def refusal(status, message, /, **fields):
    error = {"error": {"message": message, **fields}}
    if status == 200:
        return Raw(framed([error]))
    return as_json(error, status)


def failed_response(**error):
    return Raw(framed([{"type": "response.failed", "response": {"error": error}}]))


def google_quota(quota_id, limit=250):
    message = f"{OVER_QUOTA}\n* Quota exceeded for metric: requests, limit: {limit}"
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "17s"}]
    return refusal(429, message, status="RESOURCE_EXHAUSTED", details=details)


def too_large_for_groq(requested):
    message = (
        "Request too large for model `m` in organization `o` service tier `on_demand` on tokens "
        f"per minute (TPM): Limit 8000, Requested {requested}, please reduce your message size."
    )
    return refusal(413, message, type="tokens", code="rate_limit_exceeded")


async def error_from(raw, dialect=CHAT, request=GO):
    async with open_recorded(dialect.api, [raw]) as server:
        with pytest.raises(ModelError) as caught:
            await server.ask(request)
    return caught.value


@pytest.mark.parametrize(
    ("status", "text", "seconds"),
    [
        (200, "Rate limit reached on tokens per min (TPM). Please try again in 19.2s.", 19.2),
        (429, "Please try again in 250ms.", 0.25),
        (429, "Limit reached on tokens per day (TPD). Please try again in 1m26.4s. Need", 86.4),
        (429, "Please retry after 6 seconds.", 6),
        (429, "Please retry in 17.5s.", 17.5),
        (429, "max RPM: 3, please try again after 1 seconds", 1),
        (429, "Try again in 2 minutes", 120),
        (429, "Try again in 3 steps", None),
    ],
)
async def test_a_wait_in_the_text_is_the_delay(status, text, seconds):
    error = await error_from(refusal(status, text))
    assert (error.kind, error.retryable) == ("rate_limit", True)
    assert error.retry_after == pytest.approx(seconds)


SPENT = {
    "openai": refusal(429, "Limit reached.", code="project_spend_limit_exceeded"),
    "openai credit": refusal(429, "No credit.", code="credit_balance_exhausted"),
    "anthropic": refusal(429, "enforced_spend_limit_reached", type="rate_limit_error"),
    "google": google_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    "google, not in the plan": google_quota("GenerateRequestsPerMinute", limit=0),
    "moonshot": refusal(429, "Your account is suspended", type="exceeded_current_quota_error"),
    "zai": refusal(429, "已达到 5 小时的使用上限", code="1308"),
    "xai": refusal(429, "Your team has used all available credits or reached its spending limit."),
    "groq": refusal(429, "Rate limit reached on tokens per day. Please try again in 2h3m1s."),
    "cerebras": refusal(429, "Tokens per day limit exceeded", code="token_quota_exceeded"),
    "openrouter": refusal(429, "Rate limit exceeded: free-models-per-day."),
    "bedrock": as_json({"message": "Too many tokens per day, please wait."}, 429),
}
PASSING = {
    "google": google_quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"),
    "cerebras": refusal(429, "Tokens per minute limit exceeded", code="token_quota_exceeded"),
    "zai": refusal(429, "High concurrency usage of this API", code="1302"),
    "qwen": refusal(429, f"{OVER_QUOTA} See error-code#token-limit", code="insufficient_quota"),
    "groq": refusal(413, "Rate limit reached on tokens per minute: Limit 8000, Used 7000"),
}


@pytest.mark.parametrize("vendor", SPENT)
async def test_a_spent_quota_is_not_retried(vendor):
    error = await error_from(SPENT[vendor])
    assert (error.kind, error.retryable) == ("quota", False)


@pytest.mark.parametrize("vendor", PASSING)
async def test_a_limit_per_minute_is_retried(vendor):
    error = await error_from(PASSING[vendor])
    assert (error.kind, error.retryable) == ("rate_limit", True)


@pytest.mark.parametrize(
    ("raw", "kind", "said"),
    [
        (refusal(400, "Incorrect API key provided: xa***"), "auth", "Incorrect API key"),
        (refusal(400, "Unknown Model, please check the code", code="1211"), "not_found", "Unknown"),
        (
            as_json({"Message": "The provided model identifier is invalid."}, 400),
            "not_found",
            "answered 400: The provided model",
        ),
        (refusal(400, "The prompt was filtered", code="content_filter"), "refusal", "Reword"),
        (refusal(400, "`inputs` tokens + `max_new_tokens` must be <= 8193"), "overflow", "8193"),
        (
            refusal(400, "Provider returned error", metadata={"raw": '{"message": "bad top_k"}'}),
            "request",
            "Provider returned error: bad top_k.",
        ),
    ],
)
async def test_an_error_has_its_true_kind_and_cause(raw, kind, said):
    error = await error_from(raw)
    assert error.kind == kind
    assert said in str(error)


@pytest.mark.parametrize("code", ["bio_policy", "misalignment_policy_violation"])
async def test_a_policy_block_is_not_retried(code):
    why = {"detailed_explanation": "It would delete data."}
    error = await error_from(
        failed_response(code=code, message="Blocked.", misalignment=why), RESPONSES
    )
    assert (error.kind, error.retryable) == ("refusal", False)
    assert "Blocked: It would delete data." in str(error)


async def test_claude_says_why_it_refused():
    events = ANTHROPIC.events(stop="refusal")
    details = {"type": "refusal", "category": "cyber", "explanation": "It could enable harm."}
    events[-2]["delta"]["stop_details"] = details
    error = await error_from(Raw(framed(events)), ANTHROPIC)
    assert "(cyber: It could enable harm)" in str(error)


@pytest.mark.parametrize("status", [200, 400])
async def test_a_call_that_groq_could_not_parse_is_retried(status):
    fields = {"type": "invalid_request_error", "code": "tool_use_failed"}
    quoted = "<function=write>the spend limit and the context window"
    raw = refusal(status, "Failed to call a function.", failed_generation=quoted, **fields)
    error = await error_from(raw)
    assert (error.kind, error.retryable) == ("protocol", True)


async def test_groq_is_asked_for_no_more_than_its_tokens_a_minute():
    def answer(request):
        requested = len(request.body) // 4 + request.json["max_completion_tokens"]
        if requested > 8000:
            return too_large_for_groq(requested)
        return CHAT.reply("ok")

    async with open_recorded(CHAT.api, answer, provider="groq", output_limit=65_536) as server:
        await server.ask(GO)
        await server.ask(Request("s", [UserMessage("word " * 2000)]))
    first, second, third = (request.json["max_completion_tokens"] for request in server.requests)
    assert first == 65_536 and 7000 < second < 8000 and 4000 < third < 5500
    (notice,) = server.heard.notices
    assert "8,000 tokens a minute" in notice


async def test_a_prompt_above_the_tokens_a_minute_fails_at_once_and_is_no_full_context():
    error = await error_from(too_large_for_groq(14_810))
    assert (error.kind, error.retryable) == ("rate_limit", False)
    assert "--context-window" in str(error)


async def test_groqs_complaint_of_the_output_limit_is_no_full_context():
    text = (
        "`max_completion_tokens` must be less than or equal to `8192`, the maximum value for "
        "`max_completion_tokens` is less than the `context_window` for this model"
    )
    async with open_recorded(
        CHAT.api, [refusal(400, text), CHAT.reply("ok")], provider="groq"
    ) as s:
        await s.ask(GO)
    assert [request.json["max_completion_tokens"] for request in s.requests] == [32_000, 8192]


async def test_a_missing_model_is_answered_with_the_nearest_ids():
    script = [refusal(404, "The model does not exist")]
    async with open_recorded(CHAT.api, script, id="coder-3") as server:
        server.listed = ["coder-4"]
        with pytest.raises(ModelError, match=r"does not exist.*coder-4") as caught:
            await server.ask(GO)
    assert caught.value.kind == "not_found"


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        (ANTHROPIC, "tools.1.custom.input_schema: JSON schema is invalid"),
        (RESPONSES, "Invalid 'tools[1].parameters'"),
        (CHAT, "not a valid moonshot flavored json schema, details: <At path 'properties.id': no>"),
    ],
)
async def test_a_refused_schema_names_its_tool(dialect, text):
    tools = [ToolSpec("ls", ""), ToolSpec("notes_add", "", {"properties": {"id": {"type": "id"}}})]
    error = await error_from(refusal(400, text), dialect, Request("s", GO.messages, tools))
    assert "The tool at fault is notes_add." in str(error)


def with_pictures(*last):
    earlier = tuple(image for image in PICTURES if image not in last)
    messages = [UserMessage("look", earlier), AssistantMessage("so"), UserMessage("on", last)]
    return Request("s", messages, images=PICTURES)


def pictures_in(request):
    return {image for image, data in PICTURES.items() if base64.b64encode(data) in request.body}


def refusing(dialect, image, raw):
    return lambda request: raw if image in pictures_in(request) else dialect.reply("ok")


@each_api
@pytest.mark.parametrize("status", [200, 400, 413])
async def test_an_image_that_is_too_large_goes_alone(dialect, status):
    raw = refusal(status, "The image is too large.", code="image_too_large")
    async with open_recorded(dialect.api, refusing(dialect, LARGE, raw)) as server:
        await server.ask(with_pictures())
        await server.ask(with_pictures())
    assert [pictures_in(request) for request in server.requests[1:]] == [{SMALL, WIDE}] * 2
    assert len(server.heard.notices) == 1


async def test_the_image_that_the_server_points_at_goes_though_it_is_not_the_largest():
    text = "messages.0.content.3.image.source.base64.data: image dimensions exceed 8000 pixels"
    async with open_recorded(
        ANTHROPIC.api, refusing(ANTHROPIC, WIDE, refusal(400, text))
    ) as server:
        await server.ask(with_pictures())
    assert [pictures_in(request) for request in server.requests[1:]] == [{SMALL, LARGE}]


async def test_an_image_that_was_wrongly_suspected_comes_back():
    raw = refusal(400, "image dimensions are too large")
    async with open_recorded(CHAT.api, refusing(CHAT, WIDE, raw)) as server:
        await server.ask(with_pictures())
        await server.ask(with_pictures())
    assert pictures_in(server.requests[-1]) == {SMALL, LARGE}


async def test_a_new_image_that_is_too_large_fails_the_turn_and_costs_no_other():
    raw = refusal(400, "image exceeds 5 MB maximum")
    async with open_recorded(CHAT.api, refusing(CHAT, LARGE, raw)) as server:
        with pytest.raises(ModelError, match="Give a smaller"):
            await server.ask(with_pictures(LARGE))
        await server.ask(with_pictures())
    assert pictures_in(server.requests[-1]) == {SMALL, WIDE}
