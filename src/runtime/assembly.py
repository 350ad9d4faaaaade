"""From a session's opened parts to its actors."""

from __future__ import annotations

from contextlib import AsyncExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from ..actors.approvals import ApprovalsActor
from ..actors.budget import SharedBudget
from ..actors.deadline import TurnDeadline
from ..actors.event_bus import EventBus
from ..actors.group import SessionGroup
from ..actors.messages import deliver
from ..actors.model import ModelActor
from ..actors.model_client import ModelClient
from ..actors.session import SessionActor
from ..actors.steering import SteeringActor
from ..actors.tools import Judge, ToolsActor
from ..core import records as r
from ..core.acceptance import AcceptancePolicy
from ..core.budget import Budget, Spent
from ..core.model import Model
from ..core.turn import TurnConfig
from ..sandbox.warm import WarmSandbox
from ..store.images import ImageStore
from ..tools.capture import Logs
from ..tools.files.versions import KnownFiles
from ..tools.permission import Permission
from ..tools.registry import ToolRegistry
from ..tools.tool import ToolContext
from ..workspace.snapshots import snapshots_path
from .plugins import Extras
from .spec import SessionSpec

if TYPE_CHECKING:
    from .builder import SessionBuilder
    from .subagents.manager import SubagentManager

MAX_RESULT_BYTES = 100_000


class Parts(NamedTuple):
    sandbox: WarmSandbox
    logs: Logs
    model: Model
    extras: Extras
    toolbox: ToolRegistry
    judge: Judge | None
    acceptance: AcceptancePolicy | None
    feed: EventBus
    entries: list[r.Entry]
    clock: TurnDeadline


def crew_for(
    wiring: SessionBuilder, recipe: SessionSpec, parts: Parts, stack: AsyncExitStack
) -> SessionGroup:
    options, endpoint, role = recipe.options, recipe.endpoint, recipe.role
    sandbox, logs, model, extras, toolbox, judge, _, feed, entries, clock = parts
    terms = _terms(recipe, parts)
    session = SessionActor(terms, wiring.journal, feed, entries)
    inbox, mode = session.inbox, terms.start.permission

    def spent() -> Spent:
        return session.state.spent if session.state.in_turn else Spent()

    @cache
    def family() -> SubagentManager:
        from .subagents.manager import SubagentManager

        return SubagentManager(wiring, crew, recipe, toolbox)

    purse = role.parent.purse if role else SharedBudget(terms.budget, spent)
    requester = ModelClient(model, purse, wiring.pacers, inbox)
    stack.callback(purse.release, requester)
    stack.callback(lambda: session.dismiss())  # even if the session has crashed
    # One result may fill a quarter of the window, at about four bytes a token.
    limit = min(MAX_RESULT_BYTES, endpoint.context_window)
    images = ImageStore(wiring.artifacts, endpoint)
    context = ToolContext(
        sandbox,
        logs,
        limit,
        images,
        partial(deliver, inbox),
        None if role else family,
        lambda: bool(session.state.live_children),
        KnownFiles(entries),
    )
    permission = Permission(
        mode,
        sandbox.backend.isolates,
        sandbox.has_host_network,
        options.unsafe_no_ask,
        recipe.policy,
    )
    snapshots = snapshots_path(wiring.folders.state, recipe.stored.workspace)
    charge = role.parent.record if role else None
    crew: SessionGroup = SessionGroup(
        recipe.stored,
        terms.start,
        session,
        ModelActor(
            requester, extras.request(), extras.revise, inbox, feed, logs, wiring.artifacts, charge
        ),
        ToolsActor(toolbox, context, snapshots, judge, inbox, feed),
        ApprovalsActor(permission, toolbox, context, inbox),
        SteeringActor(inbox, session.steers, clock),
        context,
        extras,
        role,
    )
    if recipe.policy.network.ask and mode != "allow":
        sandbox.gate.ask = crew.ask_host
    return crew


def _terms(recipe: SessionSpec, parts: Parts) -> TurnConfig:
    options, endpoint, toolbox = recipe.options, recipe.endpoint, parts.toolbox
    mode, backend = options.permission or "auto", parts.sandbox.backend.name
    budget = Budget(options.max_steps, options.max_tokens, options.max_cost)
    return TurnConfig(
        start=r.TurnStarted(endpoint.name, backend, mode, context_window=endpoint.context_window),
        read_only_tools=toolbox.reads,
        budget=Budget() if recipe.role else budget,  # a subagent draws on its parent's
        on_ask=options.on_ask or "deny",
        snapshot_tools=toolbox.changes if options.snapshots else frozenset(),
        acceptance=parts.acceptance,
        request_prefix=f"{recipe.stored.id[:6]}-" if recipe.role else "",
    )
