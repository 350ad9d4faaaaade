"""Spans, as a collector on loopback gets them."""

import contextlib
import json
import os
from types import SimpleNamespace

import pytest
import trio
from providers.recorder import recording
from shared_setup import isolated_workspace
from support import cli, error_reply, open_agent, run_agent, run_flags

from oarlock.base.errors import ConfigError
from oarlock.testing import Call, Raw, Reply, ScriptedModel

pytestmark = pytest.mark.xdist_group("telemetry")

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@contextlib.contextmanager
def open_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with recording(lambda request: Raw(status=server.status)) as server:
        server.status = 200
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        monkeypatch.setenv("OARLOCK_OTEL", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture
def collector(monkeypatch):
    with open_collector(monkeypatch) as server:
        yield server


def received(collector):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def plain(value):
        value = getattr(value, value.WhichOneof("value"))
        return [plain(item) for item in value.values] if hasattr(value, "values") else value

    def facts(holder):
        return {pair.key: plain(pair.value) for pair in holder.attributes}

    return [
        SimpleNamespace(raw=span, name=span.name, facts=facts(span), service=facts(group.resource))
        for request in collector.requests
        for group in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Return the trace of one `oarlock run`, all of whose content has the word "private"."""
    read = Reply("private", calls=[Call("read", path="private")])
    with (
        isolated_workspace(tmp_path_factory) as workspace,
        pytest.MonkeyPatch.context() as patch,
        open_collector(patch) as collector,
        ScriptedModel([error_reply(503, "private"), read, "private answer"]) as model,
    ):
        patch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a")
        patch.setenv("OARLOCK_API_KEY", "private-key")
        assert cli(*run_flags(model, workspace), "private prompt").returncode == 0
    spans = received(collector)
    return SimpleNamespace(
        spans=spans, steps=spans[:-1], turn=spans[-1], requests=collector.requests
    )


def test_a_run_sends_a_span_for_each_request_call_and_turn_before_it_exits(trace):
    assert [(span.name, span.facts.get("error.type")) for span in trace.spans] == [
        ("chat m", "retry"),
        ("chat m", None),
        ("execute_tool read", "failed"),
        ("chat m", None),
        ("invoke_agent general", None),
    ]


def test_the_steps_follow_one_another_within_the_turn(trace):
    times = [trace.turn.raw.start_time_unix_nano]
    for step in trace.steps:
        times += [step.raw.start_time_unix_nano, step.raw.end_time_unix_nano]
    times.append(trace.turn.raw.end_time_unix_nano)
    assert times == sorted(times)
    assert times[0] < times[-1]


def test_the_turn_is_the_parent_of_each_step(trace):
    assert {step.raw.parent_span_id for step in trace.steps} == {trace.turn.raw.span_id}


def test_the_turns_tokens_are_the_sum_of_its_steps(trace):
    total = sum(step.facts.get("gen_ai.usage.input_tokens", 0) for step in trace.steps)
    assert total > 0
    assert trace.turn.facts["gen_ai.usage.input_tokens"] == total


def test_a_chat_span_has_its_finish_reason(trace):
    assert trace.steps[1].facts["gen_ai.response.finish_reasons"] == ["tool_call"]


def test_attribute_names_follow_the_semantic_conventions(trace):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    standard = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    used = {name for span in trace.spans for name in span.facts if name.startswith("gen_ai.")}
    assert used <= standard


def test_the_service_is_named_oarlock_by_default(trace):
    assert trace.turn.service["service.name"] == "oarlock"


def test_spans_go_to_the_traces_path_with_the_configured_headers(trace):
    for request in trace.requests:
        assert request.path == "/v1/traces"
        assert request.headers["x-team"] == "a"


def test_no_content_is_sent_by_default(trace):
    for request in trace.requests:
        assert b"private" not in request.body


async def run_two_turns_beside_another_session(workspace):
    script = [Call("ls", path="."), "done", error_reply(401, "who?")]
    async with open_agent(workspace, script) as agent:
        await run_agent(workspace, [], tools="ls", prompt="of another session")
        await agent.session.prompt("first")
        await agent.session.prompt("second")
    return agent.session.id


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """Return the spans, with content, of a turn that completes and a turn that fails."""
    with (
        isolated_workspace(tmp_path_factory) as workspace,
        pytest.MonkeyPatch.context() as patch,
        open_collector(patch) as collector,
    ):
        patch.setenv(CAPTURE, "true")
        patch.setenv("OTEL_SERVICE_NAME", "mine")
        (workspace / "f").touch()
        id = trio.run(run_two_turns_beside_another_session, workspace)
    spans = [span for span in received(collector) if span.facts["gen_ai.conversation.id"] == id]
    _, tool, chat, first_turn, refused_chat, second_turn = spans
    return SimpleNamespace(
        tool=tool,
        chat=chat,
        first_turn=first_turn,
        refused_chat=refused_chat,
        second_turn=second_turn,
    )


def test_captured_content_has_a_calls_arguments_and_result(captured):
    assert captured.tool.facts["gen_ai.tool.call.arguments"] == '{"path":"."}'
    result = captured.tool.facts["gen_ai.tool.call.result"]
    assert result != ""
    (message,) = json.loads(captured.chat.facts["gen_ai.input.messages"])
    assert message["parts"][0]["response"] == result


def test_captured_content_has_a_turns_prompt_and_answer(captured):
    inputs = json.loads(captured.first_turn.facts["gen_ai.input.messages"])
    outputs = json.loads(captured.first_turn.facts["gen_ai.output.messages"])
    assert inputs[0]["parts"][0]["content"] == "first"
    assert outputs[0]["parts"][0]["content"] == "done"


def test_a_providers_error_marks_the_request_and_the_turn(captured):
    assert captured.refused_chat.facts["error.type"] == "auth"
    assert captured.second_turn.facts["error.type"] == "auth"
    assert "who?" in captured.second_turn.raw.status.message


def test_the_service_name_can_be_set(captured):
    assert captured.second_turn.service["service.name"] == "mine"


def test_each_turn_is_a_trace_of_its_own(captured):
    assert captured.first_turn.raw.trace_id != captured.second_turn.raw.trace_id
    assert captured.refused_chat.raw.trace_id == captured.second_turn.raw.trace_id


async def test_nothing_is_sent_by_default(collector, workspace, monkeypatch):
    monkeypatch.delenv("OARLOCK_OTEL")
    assert (await run_agent(workspace, ["done"])).result.text == "done"
    assert not collector.requests


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "must be http/protobuf"),
        ("OARLOCK_OTEL", "please", "Set it to 1"),
    ],
)
async def test_a_wrong_setting_is_refused(
    collector, workspace, monkeypatch, variable, value, remedy
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=remedy):
        await run_agent(workspace, [])
    assert not collector.requests


async def test_a_session_that_fails_to_open_leaves_no_export_running(
    collector, workspace, monkeypatch
):
    with pytest.raises(ConfigError, match="verify_project"):  # fails after the export has begun
        await run_agent(workspace, [], tools="verify_project")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")  # only a new export reads this
    with pytest.raises(ConfigError, match="must be http/protobuf"):
        await run_agent(workspace, [])
    assert not collector.requests


async def test_a_collector_that_refuses_costs_only_a_notice(collector, workspace, capsys):
    collector.status = 400
    assert (await run_agent(workspace, ["done"])).result.status == "completed"
    assert "did not reach the collector" in capsys.readouterr().err


def test_without_the_extra_the_error_says_how_to_install_it(
    collector, workspace, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['opentelemetry'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ScriptedModel([]) as model:
        done = cli(*run_flags(model, workspace), "go")
    assert done.returncode == 2 and "pip install 'oarlock[otel]'" in done.stderr
