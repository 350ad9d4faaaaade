"""Public events, and how they are derived from records. docs/events.md is the reference."""

from __future__ import annotations

from attrs import Factory, asdict

from ..base.errors import OarlockError
from ..base.text import to_json
from ..base.values import frozen
from . import records as r
from .messages import AssistantMessage, Image, Json, Message, Tokens, ToolResult
from .transcript import message_of

GENERAL = "general"  # the agent that is no subagent
_TOOL_END_DEFAULTS: Json = {
    "duration_ms": 0,
    "exit_code": None,
    "truncated": False,
    "log_path": None,
    "termination_reason": None,
}


@frozen
class Event:
    """Something that happened in a session. Skip the kinds that you do not know."""

    kind: str
    agent: str = GENERAL
    tool: str | None = None
    text: str = ""
    data: Json = Factory(dict)

    def to_json(self) -> str:
        """The event as one line of JSON, without a line end."""
        return to_json(
            {
                "kind": self.kind,
                "agent": self.agent,
                "tool": self.tool,
                "text": self.text,
                "data": self.data,
            }
        )


def failure_to_start(error: OarlockError, ts: float, agent: str = GENERAL) -> Event:
    """It is in no journal, so its `seq` is 0."""
    data = {"error_kind": error.kind, "retryable": False, "seq": 0, "ts": ts}
    return Event("error", agent, text=str(error), data=data)


def describe_compaction(event: Event) -> str:
    """Say what a `compaction_end` event did, in a few words for a person."""
    if event.data.get("method") == "drop_output":
        return "dropped old tool output"
    return "summarised the conversation"


class EventProjector:
    """Gives each entry's event. Feed it entries in order, from the start of a turn."""

    def __init__(self, session: str) -> None:
        self._session = session
        self._messages: list[Message] = []
        self._tokens = Tokens()
        self._cost: float | None = None
        self._model_calls = self._steps = 0
        self._verified: bool | None = None
        self._asked: dict[str, r.Asked] = {}

    def event(self, entry: r.Entry) -> Event | None:
        """None for a record that is only for Oarlock's own use."""
        self._tally(entry.record)
        if isinstance(entry.record, r.Snapshotted | r.Branched | r.Labelled | r.SubagentSpent):
            return None
        kind, tool, text, data = self._describe(entry.record)
        return Event(kind, tool=tool, text=text, data=data | {"seq": entry.seq, "ts": entry.ts})

    def usage(self) -> Json:
        """What the current turn has used so far."""
        counts = {"llm_calls": self._model_calls, "turns": self._steps}
        return _public_usage(self._tokens, self._cost) | counts

    def _tally(self, record: r.Record) -> None:
        match record:
            case r.TurnStarted():
                self._messages, self._tokens, self._cost = [], Tokens(), None
                self._model_calls = self._steps = 0
            case (
                r.Replied(tokens=tokens, cost=cost)
                | r.Compacted(tokens=tokens, cost=cost)
                | r.SubagentSpent(tokens, cost)
            ):
                self._tokens += tokens
                self._cost = self._cost if cost is None else (self._cost or 0) + cost
                self._model_calls += 1
                self._steps += isinstance(record, r.Replied)
            case r.Verified(verified, final=True):
                self._verified = verified
            case r.Asked():
                self._asked[record.id] = record
        if isinstance(record, r.TurnStarted | r.CallStarted):  # it may no longer be so
            self._verified = None
        if message := message_of(record):
            self._messages.append(message)

    def _describe(self, record: r.Record) -> tuple[str, str | None, str, Json]:
        data: Json
        match record:
            case r.TurnStarted(model, sandbox, permission):
                data = {"model": model, "sandbox": sandbox, "permission": permission}
                data["context_window"] = record.context_window
                return "agent_start", None, "", {"session": self._session} | data
            case r.Prompted(text, images):
                return "user_message", None, text, _listed(images)
            case r.Replied(message, step):
                names = [call.name for call in message.calls]
                data = {"step": step, "tool_calls": names, "stop": message.stop}
                data["usage"] = _public_usage(record.tokens, record.cost)
                return "assistant_message", None, message.text, data
            case r.CallStarted(call):
                return "tool_start", call.name, "", {"id": call.id, "args": call.shown()}
            case r.CallEnded(result):
                status = "error" if result.error else "ok"
                data = {"id": result.call_id, "status": status, "error": result.error}
                data |= _TOOL_END_DEFAULTS | result.details | _listed(result.images)
                return "tool_end", result.name, result.text, data
            case r.Asked(id, call, text, fields=fields) if fields:
                return "input_request", call.name, text, {"id": id, "fields": list(fields)}
            case r.Asked(id, call, text, reason):
                data = {"id": id, "args": call.shown(), "reason": reason}
                return "approval_request", call.name, text, data
            case r.Answered():
                return self._describe_answer(record)
            case r.SteerQueued():
                return _steer("steer_queued", record)
            case r.SteerApplied(steer):
                return _steer("steer_applied", steer)
            case r.SteerWithdrawn(steer):
                return _steer("steer_withdrawn", steer)
            case r.Paused(paused):
                return "paused" if paused else "continued", None, "", {}
            case r.Retried(cause, attempt, delay_ms):
                return "retry", None, cause, {"attempt": attempt, "delay_ms": delay_ms}
            case r.CompactionStarted(auto, tokens):
                return "compaction_start", None, "", {"auto": auto, "tokens": tokens}
            case r.Compacted(auto=auto, tokens_before=before, tokens_after=after):
                data = {"auto": auto, "tokensBefore": before, "tokensAfter": after}
                return "compaction_end", None, "", data | {"method": "summary"}
            case r.OutputDropped(tokens_before=before, tokens_after=after):
                data = {"auto": True, "tokensBefore": before, "tokensAfter": after}
                return "compaction_end", None, "", data | {"method": "drop_output"}
            case r.Reprompted(text, problem):
                return "user_message", None, text, {"problem": problem}
            case r.Undone(text=text) | r.OutcomeNoted(text=text) | r.AnswerRejected(text):
                return "user_message", None, text, {}
            case r.Verified():
                data = asdict(record)
                return (
                    "verification",
                    None,
                    data.pop("evidence"),
                    data | {"changed": [*record.changed]},
                )
            case r.SubagentStarted(id, name, session):
                return "subagent_start", None, "", {"id": id, "name": name, "session": session}
            case r.SubagentRenamed(id, name):
                return "subagent_renamed", None, "", {"id": id, "name": name}
            case r.SubagentEnded(id, status, text):
                return "subagent_end", None, text, {"id": id, "status": status}
            case r.SubagentReported(id, text):
                return "subagent_report", None, text, {"id": id}
            case r.Notice(text):
                return "notice", None, text, {}
            case r.Failed(text, kind, retryable):
                return "error", None, text, {"error_kind": kind, "retryable": retryable}
            case r.Concluded(text):
                return "text", None, text, {}
            case r.TurnEnded(status, text):
                messages = [_public(message) for message in self._messages]
                data = {"status": status, "messages": messages, "usage": self.usage()}
                data["verified"] = self._verified
                return "agent_end", None, text, data
        raise AssertionError(record)

    def _describe_answer(self, answer: r.Answered) -> tuple[str, str | None, str, Json]:
        asked = self._asked.pop(answer.id)
        data: Json = {"id": answer.id, "by": answer.by}
        if asked.fields:
            data["values"] = answer.values if answer.approved else None
            return "input_result", asked.call.name, asked.text, data
        data |= {"approved": answer.approved, "for_session": answer.for_session}
        return "approval_result", asked.call.name, answer.reason, data


def _public_usage(tokens: Tokens, cost: float | None) -> Json:
    return {
        "prompt_tokens": tokens.prompt,
        "completion_tokens": tokens.completion,
        "total_tokens": tokens.prompt + tokens.completion,
        "cached_tokens": tokens.cached,
        "cost_usd": cost and round(cost, 8),
    }


def _steer(kind: str, steer: r.SteerQueued) -> tuple[str, None, str, Json]:
    return (
        kind,
        None,
        steer.text,
        {"id": steer.id, "delivery": steer.delivery} | _listed(steer.images),
    )


def _listed(images: tuple[Image, ...]) -> Json:
    return {"images": [asdict(image) for image in images]} if images else {}


def _public(message: Message) -> Json:
    match message:
        case AssistantMessage(text, calls=calls):
            shown = [{"id": call.id, "name": call.name, "args": call.shown()} for call in calls]
            return {"role": "assistant", "content": text, "tool_calls": shown}
        case ToolResult(call_id, name, text):
            return {"role": "tool", "content": text, "id": call_id, "name": name}
    return {"role": "user", "content": message.text}
