"""The comparison reports what would break a program, and lets additions pass."""

import pytest
from compatibility.comparison import find_breaks, shape_of
from compatibility.record import read_record
from compatibility.signatures import describe_function


def test_a_removed_flag_is_a_break():
    present = read_record("commands")
    del present["oarlock run"]["-e"]
    assert find_breaks(read_record("commands"), present) == ["oarlock run > -e is gone"]


def test_a_flags_changed_default_is_a_break():
    present = read_record("commands")
    present["oarlock run"]["--sandbox"]["default"] = "none"
    assert find_breaks(read_record("commands"), present) == [
        "oarlock run > --sandbox > default was 'auto' and is now 'none'"
    ]


def test_a_new_flag_is_a_break_only_if_it_is_required_by_an_old_command():
    present = read_record("commands")
    present["oarlock run"]["--optional"] = {"type": "str", "default": None}
    present["oarlock run"]["--needed"] = {"type": "str", "required": True}
    present["oarlock new"] = {"--needed": {"type": "str", "required": True}}
    assert find_breaks(read_record("commands"), present) == [
        "oarlock run > --needed is now required"
    ]


def released(text, wait=False): ...


async def now_async(text, wait=False): ...


@pytest.mark.parametrize(
    ("function", "first_break"),
    [
        (lambda text, wait=False, *, id: None, "(id) is now required"),
        (lambda text, wait=True: None, "(wait) > default was 'False' and is now 'True'"),
        (lambda text, wait: None, "(wait) > default is gone"),
        (lambda text, *, wait=False: None, "(wait) > position is gone"),
        (lambda text, id=None, wait=False: None, "(wait) > position was 2 and is now 3"),
        (lambda message, wait=False: None, "(text) is gone"),
        (now_async, "kind was 'function' and is now 'async function'"),
    ],
)
def test_a_changed_signature_is_a_break(function, first_break):
    assert find_breaks(describe_function(released), describe_function(function))[0] == first_break


def test_a_signature_may_gain_keywords_and_defaults():
    present = describe_function(lambda text="", wait=False, *, id=None: None)
    assert find_breaks(describe_function(released), present) == []


def test_a_json_key_may_be_added_but_not_dropped_or_retyped():
    recorded = shape_of({"calls": [{"id": "a"}], "seq": 1, "cost": None})
    present = shape_of({"calls": [{"name": "ls"}], "seq": "1", "cost": 0.5})
    assert find_breaks(recorded, present) == [
        "calls[].id is gone",
        "seq was 'number' and is now 'string'",
    ]
