"""These test which options a resumed session takes over."""

import pytest
from attrs import fields

from oarlock import Check, Options
from oarlock.config.options import options_to_store, with_kept_options

FIRST_RUN = Options(
    model="m",
    base_url="http://model.test",
    api="anthropic-messages",
    context_window=9000,
    thinking="low",
    permission="ask",
)


async def python_checker(sandbox):
    return True


def resume(first, **given):
    kept = options_to_store(first, first.model or "p/m")
    return with_kept_options(
        Options(**given), kept, is_configured=lambda model: model.startswith("p/")
    )


def model_options(options):
    return options.model, options.base_url, options.api, options.context_window, options.thinking


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": 0},
        {"seed": 0},
        {"policy": "strict"},
        {"permission": "ask"},
        {"on_ask": "park"},
        {"tools": "read,ls"},
        {"verify": "make test"},
        {"verify_retries": 0},
        {"protect": "tests/**"},
        {"output_schema": {"type": "object"}},
    ],
    ids=str,
)
def test_a_resume_keeps_the_option(option):
    assert resume(Options(**option)) == Options(model="p/m", **option)


@pytest.mark.parametrize(
    "option",
    [
        {"sandbox": "none"},
        {"unsafe_no_ask": True},
        {"max_cost": 1},
        {"on_ask": "wait"},
        {"verify": Check(python_checker)},
        {"base_url": "http://user:key@model.test", "api": "openai-responses"},
        {"base_url": "http://model.test?key=1"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_the_option_is_not_stored(option):
    assert options_to_store(Options(**option), "p/m") == {"model": "p/m"}


def test_an_option_that_is_given_overrides_the_kept_one():
    assert resume(FIRST_RUN, permission="allow").permission == "allow"


def test_a_resume_that_names_no_model_keeps_all_about_the_model():
    assert resume(FIRST_RUN) == FIRST_RUN


def test_a_bare_id_keeps_only_the_endpoint():
    options = resume(FIRST_RUN, model="other")
    assert model_options(options) == ("other", FIRST_RUN.base_url, FIRST_RUN.api, None, None)


def test_a_configured_model_keeps_nothing_of_the_old_one():
    options = resume(FIRST_RUN, model="p/other")
    assert model_options(options) == ("p/other", None, None, None, None)


def test_the_docstring_describes_every_option():
    undescribed = [
        field.name for field in fields(Options) if f" {field.name}: " not in Options.__doc__
    ]
    assert undescribed == []
