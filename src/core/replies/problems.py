"""This module decides whether a reply is finished, and what the model is told if it is not.

A reply with no tool call normally ends the turn. But models also stop at their output limit, say
nothing at all, or describe a call instead of making it. None of those is an answer.
"""

from __future__ import annotations

from collections.abc import Collection

from ..messages import AssistantMessage
from ..records import Failed, ReplyProblem, Reprompted
from .textual_calls import has_json_call, has_marked_call, is_json

# How often in a row the model is asked to go on, before the turn fails as `incomplete`.
MAX_REPROMPTS = 3

# After these, the next reply's text is the rest of the same answer.
CONTINUED: frozenset[ReplyProblem] = frozenset({"cut_off", "stopped_early"})

_GO_ON = "Go on from exactly where it stopped, and repeat nothing."
_REPROMPTS: dict[ReplyProblem, str] = {
    "cut_off": f"Your reply was cut off at the output limit. {_GO_ON} Think briefly.",
    "cut_off_call": (
        "Your reply was cut off at the output limit, so its last call was not run. "
        "Do the work in smaller calls: write part of a long file, and add the rest with edits."
    ),
    "stopped_early": f"The server ended your reply before you had finished. {_GO_ON}",
    "empty": "Your reply was empty. Go on with the task, or give your final answer if it is done.",
    "call_as_text": (
        "You described a tool call in your text, so nothing was run. Make the call through the "
        "tool-calling interface, and not in text or a code block. If you meant it only as an "
        "example, answer again and put it in a ```text block. If you are waiting for the user, "
        "say so and make no call."
    ),
}

_AT_LIMIT = "Raise the model's max_tokens, or ask for less at a time."
_CAUSES: dict[ReplyProblem, str] = {
    "cut_off": f"The last was cut off at the output limit. {_AT_LIMIT}",
    "cut_off_call": f"The last was cut off in the middle of a tool call. {_AT_LIMIT}",
    "stopped_early": "The server ended the last one early. Resume to try again.",
    "empty": "The last was empty. Resume to try again, or choose another model.",
    "call_as_text": (
        "The last described a tool call instead of making it. "
        "Turn on tool calling in the model's server, or choose another model."
    ),
}


def find_problem(
    reply: AssistantMessage, tools: Collection[str], expects_json: bool = False
) -> ReplyProblem | None:
    """Return what keeps `reply` from being finished, or None if nothing does.

    `tools` are the names that the model was offered. With `expects_json`, an answer that looks
    like a call in JSON is left for the output schema to judge.
    """
    if reply.stop == "interrupted":
        return None
    if reply.calls:
        if reply.stop == "length" and not reply.calls[-1].has_valid_arguments():
            return "cut_off_call"
        return None
    if reply.stop == "length":
        return "cut_off"
    if reply.stop != "end":
        return "stopped_early"
    if not reply.text.strip():
        return "empty"
    if expects_json and is_json(reply.text):
        return None
    if has_marked_call(reply.text, tools):
        return "call_as_text"
    if not expects_json and has_json_call(reply.text, tools):
        return "call_as_text"
    return None


def reprompt(problem: ReplyProblem) -> Reprompted:
    """Return the message that asks the model to finish."""
    return Reprompted(_REPROMPTS[problem], problem)


def give_up(problem: ReplyProblem) -> Failed:
    """Return the failure of a turn whose replies stayed unfinished."""
    summary = f"The model left {MAX_REPROMPTS + 1} replies in a row unfinished."
    return Failed(f"{summary} {_CAUSES[problem]}", "incomplete")
