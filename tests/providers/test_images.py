"""Images from the user and from `read`, all the way to the wire."""

import base64

import pytest
from pictures import decoded, png
from providers.dialects import ANTHROPIC, each_api
from support import cli, open_agent, run_agent, run_flags

from oarlock.base.errors import RefusedError
from oarlock.testing import Call, ScriptedModel

PNG = png()


def images_in(dialect, body):
    return [value for kind, value in dialect.read(body) if kind == "image"]


@pytest.fixture
def picture(workspace):
    (path := workspace / "a.png").write_bytes(PNG)
    return path


@each_api
async def test_an_image_is_stored_once_and_sent_wherever_it_came_up(dialect, picture, home):
    script = [dialect.reply(calls=[("a", "read", {"path": "a.png"})]), dialect.reply("twins")]
    async with open_agent(picture.parent, script, api=dialect.api) as agent:
        assert (await agent.session.prompt("Compare.", images=[picture])).text == "twins"
    assert images_in(dialect, agent.model.requests[1]) == [("image/png", PNG)] * 2
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert stored.count(PNG) == 1 and not any(base64.b64encode(PNG) in data for data in stored)


def test_the_image_flag(picture):
    with ScriptedModel([ANTHROPIC.reply("a cat")]) as model:
        flags = [*run_flags(model, picture.parent), "--api", ANTHROPIC.api]
        assert cli(*flags, "--image", picture, "What is it?").stdout == "a cat\n"
        wrong = cli(*flags, "--image", __file__, "What is it?")
    (request,) = model.requests
    assert images_in(ANTHROPIC, request) == [("image/png", PNG)]
    assert wrong.returncode == 2 and "is not a PNG" in wrong.stderr


async def test_a_text_only_model(picture, home):
    async with open_agent(picture.parent, ["seen"], name="s") as agent:
        await agent.session.prompt("Look.", images=[picture])
    with ScriptedModel([Call("read", path="a.png"), "done"]) as model:
        (home / "config.toml").write_text(
            f'[providers.p]\nbase_url = "{model.url}"\nmodels.m.input = ["text"]'
        )
        options = {"base_url": None, "model": "p/m", "resume": "s"}
        async with open_agent(picture.parent, [], **options) as agent:
            with pytest.raises(RefusedError, match="p/m takes only text"):
                await agent.session.prompt("Again.", images=[picture])
        agent = await run_agent(picture.parent, [], **options)
    assert "takes only text" in agent.of("tool_end")[0].text
    assert "An image is left out" in model.requests[-1]["messages"][1]["content"]


async def test_a_large_image_is_scaled_whether_it_is_attached_or_read(picture):
    picture.write_bytes(png((9000, 90)))
    script = [ANTHROPIC.reply(calls=[("a", "read", {"path": "a.png"})]), ANTHROPIC.reply("seen")]
    async with open_agent(picture.parent, script, api=ANTHROPIC.api) as agent:
        await agent.session.prompt("Look.", images=[picture])
    sent = images_in(ANTHROPIC, agent.model.requests[-1])
    assert [decoded(data).size for _, data in sent] == [(2000, 20)] * 2


async def test_a_damaged_image_never_reaches_the_model(picture):
    picture.write_bytes(PNG[:40])
    async with open_agent(picture.parent, [Call("read", path="a.png"), "done"]) as agent:
        with pytest.raises(RefusedError, match=r"a\.png is a damaged or incomplete image"):
            await agent.session.prompt("Look.", images=[picture])
        await agent.session.prompt("Read it.")
    assert "a.png is a damaged or incomplete image" in agent.said()[-1][1]
    assert "base64" not in str(agent.model.requests)
