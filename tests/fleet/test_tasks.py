import contextlib
import json
import tracemalloc

import pytest

from oarlock import ConfigError
from oarlock.fleet.coordinator.schedule import Schedule, variants
from oarlock.fleet.tasks.store import TaskStore
from oarlock.fleet.tasks.task import Task

ROWS = [
    {"id": 1, "prompt": 'Say "é";\nthen, stop', "max_steps": 5},
    {"id": "b", "task": "go", "needs": ["1"], "protect": ["*.{a,b}", "c"], "inputs": {"f": "x"}},
]
TASKS = [
    Task(id="1", prompt='Say "é";\nthen, stop', max_steps=5),
    Task(id="b", prompt="go", needs=("1",), protect=("*.{a,b}", "c"), inputs={"f": "x"}),
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = """id|prompt|max_steps|needs|protect|inputs
1|"Say ""é"";
then, stop"|5|||
b|go||1|"*.{a,b}, c"|"{""f"": ""x""}"
"""


async def accept(task):
    pass


async def read(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    with contextlib.closing(TaskStore()) as store:
        await store.load(folder / name, accept)
        return [store[id] for id in store.ids]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.jsonl", JSONL),
        ("t.jsonl", "\ufeff\n" + JSONL.replace("}\n", "}\r\n\r\n")),
        ("t.json", json.dumps(ROWS, indent=2)),
        ("t", json.dumps(ROWS).encode("utf-16")),
        ("t.csv", CSV.replace("|", ",")),
        ("t.csv", CSV.replace("|", ", ")),
        ("t.tsv", CSV.replace("|", "\t")),
        ("t.csv", "\ufeff[Tasks], May;;\r\n;;\r\n" + CSV.replace("|", ";").replace("\n", "\r\n")),
        ("t.txt", CSV.replace("id|prompt|max_steps", '"ID"| Task |Max Steps') + "\n|||\n"),
    ],
    ids=range(9),
)
async def test_files_as_people_save_them_read_the_same(tmp_path, name, data):
    assert await read(tmp_path, name, data) == TASKS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"id": "a", "prompt": "p"}', "duplicate of line 1"),
        ('{"id": "../x", "prompt": "p"}', "leave its folder"),
        ('{"id": ".state", "prompt": "p"}', "leading dot"),
        ('{"id": "results.jsonl", "prompt": "p"}', "cannot name a folder"),
        ('{"id": "x"}', "no prompt"),
        ('{"id": "x", "prompt": "p", "inputs": {"a/../../b": ""}}', "leave the workspace"),
        ('{"id": "x", "prompt": "p", "check_files": {"/etc/b": ""}}', "leave the workspace"),
        ('{"id": "x", "prompt": "p", "inputs": {"a": "", "a/b": ""}}', "also a folder"),
        ('{"id": "x", "prompt": "p", "inputs": {}, "workspace": "."}', "exclude each other"),
        ('{"id": "x", "prompt": "p", "workspace": "gone"}', "not a folder"),
        ('{"id": "x", "prompt": "p", "repo": "--upload-pack=x"}', "neither a URL nor a path"),
        ('{"id": "x", "prompt": "p", "verfy": "true"}', "did you mean 'verify'"),
        ('{"id": "x", "prompt": "p", "max_tokens": "1.000"}', "whole number"),
        ('{"id": "x", "prompt": "p", "needs": ["aa"]}', "no task 'aa'"),
        ('{"id": "x", "prompt": "p", "needs": ["x"]}', "a cycle, x → x"),
        ('{"id": "x", "prompt": "p"', "not JSON"),
        ('{"id": "x" "prompt": "p"}\n' + JSONL, "not JSON"),
        ("7", "an object"),
    ],
)
async def test_a_bad_row_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(ConfigError, match=rf"t\.jsonl:3: .*{message}"):
        await read(tmp_path, "t.jsonl", '{"id": "a", "prompt": "p"}\n\n' + row)


async def test_a_csv_row_with_a_stray_comma_is_refused_with_its_line(tmp_path):
    with pytest.raises(ConfigError, match=r"t\.csv:5: a cell is under no heading"):
        await read(tmp_path, "t.csv", 'Title\nid,prompt\na,"two\nlines"\nb,one, two\n')


async def test_memory_holds_ids_and_not_tasks(tmp_path):
    rows = [{"id": f"t{n}", "prompt": "é" * (5000 + n)} for n in range(500)]
    path = tmp_path / "t.json"
    path.write_text(json.dumps(rows))  # one line of 16 MB
    tracemalloc.start()
    with contextlib.closing(TaskStore()) as store:
        await store.load(path, accept)
        schedule = Schedule(store, variants([], 1), ())
        sizes = [len(store[run.task].prompt) for run in iter(schedule.take, None)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == list(range(5000, 5500)) and peak < 1_000_000
