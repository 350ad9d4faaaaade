"""Spans, as a collector on loopback gets them."""

import json
import os
from types import SimpleNamespace

import pytest
from providers.recorder import recording
from support import cli, error_reply, open_agent, run_agent, run_flags

from oarlock.base.errors import ConfigError
from oarlock.testing import Call, Raw, Reply, ScriptedModel

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with recording(lambda request: Raw(status=server.status)) as server:
        server.status = 200
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        monkeypatch.setenv("OARLOCK_OTEL", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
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


def test_a_run_sends_its_trace_before_it_exits_and_no_content(collector, workspace, monkeypatch):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a")
    monkeypatch.setenv("OARLOCK_API_KEY", "private-key")
    script = [error_reply(503, "private"), Reply("private", calls=[Call("read", path="private")])]
    with ScriptedModel([*script, "private answer"]) as model:
        assert cli(*run_flags(model, workspace), "private prompt").returncode == 0
    *inner, turn = spans = received(collector)
    assert [(span.name, span.facts.get("error.type")) for span in spans] == [
        *(("chat m", "retry"), ("chat m", None), ("execute_tool read", "failed")),
        *(("chat m", None), ("invoke_agent general", None)),
    ]
    times = [t for s in inner for t in (s.raw.start_time_unix_nano, s.raw.end_time_unix_nano)]
    times = [turn.raw.start_time_unix_nano, *times, turn.raw.end_time_unix_nano]
    assert times == sorted(times) and times[0] < times[-1]
    assert {span.raw.parent_span_id for span in inner} == {turn.raw.span_id}
    counts = [span.facts.get("gen_ai.usage.input_tokens", 0) for span in spans]
    assert sum(counts[:-1]) == counts[-1] > 0
    assert inner[1].facts["gen_ai.response.finish_reasons"] == ["tool_call"]
    names = {name for span in spans for name in span.facts if name.startswith("gen_ai.")}
    assert names <= {v for v in vars(gen_ai_attributes).values() if isinstance(v, str)}
    assert turn.service["service.name"] == "oarlock"
    for request in collector.requests:
        assert (request.path, request.headers["x-team"]) == ("/v1/traces", "a")
        assert b"private" not in request.body


async def test_content_is_opt_in_and_each_turn_is_a_trace(collector, workspace, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    (workspace / "f").touch()
    script = [Call("ls", path="."), "done", error_reply(401, "who?")]
    async with open_agent(workspace, script) as agent:
        await run_agent(workspace, [], tools="ls", prompt="of another session")
        await agent.session.prompt("first")
        await agent.session.prompt("second")
    spans = [
        s for s in received(collector) if s.facts["gen_ai.conversation.id"] == agent.session.id
    ]
    _, tool, chat, first, refused, second = spans
    assert tool.facts["gen_ai.tool.call.arguments"] == '{"path":"."}'
    (result,) = json.loads(chat.facts["gen_ai.input.messages"])
    assert result["parts"][0]["response"] == tool.facts["gen_ai.tool.call.result"] != ""
    assert json.loads(first.facts["gen_ai.input.messages"])[0]["parts"][0]["content"] == "first"
    assert json.loads(first.facts["gen_ai.output.messages"])[0]["parts"][0]["content"] == "done"
    assert refused.facts["error.type"] == second.facts["error.type"] == "auth"
    assert "who?" in second.raw.status.message and second.service["service.name"] == "mine"
    assert first.raw.trace_id != second.raw.trace_id == refused.raw.trace_id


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
