"""The tricks that make a start fast change no behaviour."""

import pickle
import re

import pytest
from attrs import field
from attrs.exceptions import FrozenInstanceError

from oarlock import Event
from oarlock.base.startup import lazy_regex
from oarlock.base.values import frozen


@frozen
class Point:
    x: int
    notes: list = field(factory=list, hash=False)


@frozen
class Other:
    x: int


def test_values_are_equal_by_class_and_fields():
    assert Point(1) == Point(1)
    assert Point(1) != Point(2)
    assert Point(1) != Point(1, ["a note"])
    assert Point(1) != Other(1)


def test_a_field_can_be_left_out_of_the_hash():
    assert len({Point(1, ["a"]), Point(1, ["a"]), Point(2)}) == 2


def test_a_value_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2


def test_a_value_survives_pickling():
    event = Event("text", data={"seq": 1})
    assert pickle.loads(pickle.dumps(event)) == event


def test_a_lazy_pattern_is_compiled_on_first_use_with_its_flags():
    assert lazy_regex("a+", re.IGNORECASE).findall("aA b") == ["aA"]
    broken = lazy_regex("(")
    with pytest.raises(re.error):
        broken.search("")
