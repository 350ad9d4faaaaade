"""These are the pure choices of compaction: what goes, and what of the user's words stays."""

from oarlock.core.compaction import droppable_results, evictable, quote_requests
from oarlock.core.messages import AssistantMessage, ToolCall, ToolResult, UserMessage

WINDOW = 1000  # tokens, or 4,000 characters


def exchange(call_id, tool="execute"):
    """Return a call with a result that fills a quarter of the window."""
    call = AssistantMessage(calls=(ToolCall(call_id, tool, "{}"),))
    return [call, ToolResult(call_id, tool, "x" * 1000)]


def test_output_that_the_model_has_not_seen_is_never_dropped():
    messages = [*exchange("old"), *exchange("new")]
    assert [result.call_id for result in droppable_results(messages, WINDOW)] == ["old"]


def test_a_skill_and_a_persons_answer_are_never_dropped():
    messages = [*exchange("1", "skill"), *exchange("2", "request_human_input"), *exchange("3")]
    assert droppable_results(messages, WINDOW) == []


def test_a_summary_takes_a_call_with_its_result_and_spares_unread_messages():
    messages = [UserMessage("task"), *exchange("1"), UserMessage("steer")]
    assert evictable(messages, WINDOW, overflowed=False) == 3


def test_only_the_longest_request_is_shortened_when_they_do_not_fit():
    quoted = quote_requests(["the task", "log " * 1000, "a correction"], WINDOW)
    assert not quoted.is_whole
    assert "the task" in quoted.text and "a correction" in quoted.text
    assert len(quoted.text) < 2000


def test_of_too_many_requests_the_first_and_the_latest_stay():
    quoted = quote_requests([f"message {number}." for number in range(1000)], WINDOW)
    assert "message 0." in quoted.text and "message 999." in quoted.text
    assert "message 1." not in quoted.text
