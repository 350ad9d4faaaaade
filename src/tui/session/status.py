"""What a session is doing, as a fold over its events."""

from __future__ import annotations

from ...core.events import Event

_PHASES = {
    "agent_start": "Working",
    "assistant_message": "Working",
    "tool_end": "Working",
    "compaction_end": "Working",
    "thinking_delta": "Thinking",
    "text_delta": "Writing",
    "tool_start": "Running",
    "retry": "Retrying",
    "compaction_start": "Summarising",
}
_NEWS_FOR_THE_MODEL = ("user_message", "steer_applied", "subagent_report")


class Status:
    def __init__(self) -> None:
        self.seq = 0
        self.turns = 0
        self.is_running = self.is_paused = False
        self.phase = ""
        self.began = 0.0
        self.ending = ""  # the last turn's status
        self.requests: dict[str, Event] = {}
        self.subagents: set[str] = set()  # the ids of those that work
        self.has_answered = False  # if the turn goes on, it is for subagents or the check
        self.queue: dict[str, Event] = {}
        self.window: int | None = None
        self.context = self.tokens = 0
        self._cost: float | None = None
        self._turn_cost: float | None = None

    @property
    def cost(self) -> float | None:
        costs = [cost for cost in (self._cost, self._turn_cost) if cost is not None]
        return sum(costs) if costs else None

    @property
    def request(self) -> Event | None:
        return next(iter(self.requests.values()), None) if self.is_running else None

    def hear(self, event: Event, agent: str = "") -> None:
        data = event.data
        if event.kind in ("approval_request", "input_request"):
            self.requests[data["id"]] = event
        elif event.kind in ("approval_result", "input_result"):
            self.requests.pop(data["id"], None)
        cost = data.get("usage", {}).get("cost_usd") if event.kind == "assistant_message" else None
        if cost is not None:  # a subagent's too
            self._turn_cost = (self._turn_cost or 0) + cost
        if agent:
            return
        self.seq = data.get("seq", self.seq)
        self.phase = _PHASES.get(event.kind, self.phase)
        self.has_answered &= event.kind not in (*_PHASES, *_NEWS_FOR_THE_MODEL)
        match event.kind:
            case "agent_start":
                self.is_running, self.began, self.turns = True, data["ts"], self.turns + 1
                self.window = data.get("context_window")
                self.requests.clear()  # one that still stands is asked again
                self.subagents.clear()
            case "assistant_message":
                self.context = data.get("usage", {}).get("total_tokens") or self.context
                self.has_answered = not data.get("tool_calls")
            case "subagent_start":
                self.subagents.add(data["id"])
            case "subagent_end":
                self.subagents.discard(data["id"])
            case "compaction_end":
                self.context = data["tokensAfter"]
            case "steer_queued":
                self.queue[data["id"]] = event
            case "steer_applied" | "steer_withdrawn":
                self.queue.pop(data["id"], None)
            case "paused" | "continued":
                self.is_paused = event.kind == "paused"
            case "agent_end":
                self.is_running = self.is_paused = False
                self.ending, self._turn_cost = data["status"], data["usage"]["cost_usd"]
                self._cost, self._turn_cost = self.cost, None
                self.tokens += data["usage"]["total_tokens"]
