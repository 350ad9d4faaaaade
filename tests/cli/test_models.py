from setting_up import command

CONFIG = """model = "mine/fast"
[providers.mine]
base_url = "http://model.test"
api_key = "!touch ran"
[providers.mine.models.fast]
id = "org/tiny-7b"
context_window = "32k"
input = ["text"]
price = { input = 0.5, output = 2 }
"""


def test_the_table_has_window_inputs_price_and_key_source(home, monkeypatch):
    (home / "config.toml").write_text(CONFIG)
    monkeypatch.setenv("GROQ_API_KEY", "sk-secret")
    rows = [line.split() for line in command("models").out.splitlines()]
    assert rows[1] == ["mine/fast", "*", "32k", "text", "0.5", "2", "api_key"]
    assert rows[2][0].startswith("groq/") and rows[2][-1] == "GROQ_API_KEY"
    assert ["qwen/qwen4-max", "1m", "?", "1.5", "4.5", "missing"] in rows
    assert not (home / "ran").exists()


def test_a_word_searches_aliases_and_the_price_list(home):
    (home / "config.toml").write_text(CONFIG)
    assert [m["reference"] for m in command("models", "TINY-7", "--json").json] == ["mine/fast"]
    found = {m["reference"]: m for m in command("models", "gpt-4o-mini", "--json").json}
    mini = found["openai/gpt-4o-mini"]
    assert (mini["window"], mini["price"]["input"], mini["key_source"]) == (128_000, 0.15, None)
    assert command("models", "no such thing", "--json").json == []
