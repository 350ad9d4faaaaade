import os
import signal
from pathlib import Path

import pytest
from batches import sessions
from support import cli, is_running, parse_events, read_until, started, unique_sleep, wait_until


def state_of(name):
    return sessions().get(name, {}).get("state")


def test_one_task_or_all_can_be_reached(batch):
    jobs = {id: unique_sleep() for id in ("one", "two", "three", "slow")}
    tasks = [{"id": id, "prompt": f"$ {jobs[id]}; true"} for id in ("one", "two", "three")]
    batch.write(*tasks, {"id": "slow", "setup": f"{jobs['slow']}; true"})
    with batch.start("--name", "all") as process:
        wait_until(lambda: all(map(is_running, jobs.values())))
        states = {name: session["state"] for name, session in sessions().items()}
        assert states == {"all": "batch", "slow": "preparing"} | dict.fromkeys(
            ("one", "two", "three"), "tool"
        )
        assert cli("cancel", sessions()["all"]["id"][:2]).returncode == 2  # it may be a queued id
        assert cli("steer", "slow", "hi").returncode == 1
        assert cli("cancel", "slow").returncode == cli("cancel", "three").returncode == 0
        with started("watch", "one", "--json") as one, started("watch", "all", "--json") as all_:
            read_until(one, "tool_start")
            assert cli("steer", "one", "--now", "--wait", "$ echo just you").returncode == 0
            assert read_until(one, "agent_end")[-1]["text"] == "just you"
            assert cli("steer", "all", "--now", "$ echo everyone").returncode == 0
            events = parse_events(all_.communicate()[0])
            assert (one.wait(), all_.returncode, process.wait()) == (0, 0, 1)
    assert (events[-1]["agent"], events[-1]["text"]) == ("two", "everyone")
    assert {id: result["status"] for id, result in batch.results().items()} == {
        **dict.fromkeys(("one", "two"), "completed"),
        **dict.fromkeys(("three", "slow"), "cancelled"),
    }
    assert not any(map(is_running, jobs.values()))


@pytest.mark.slow
def test_the_same_command_continues_after_any_kind_of_end(batch, tmp_path):
    gate = tmp_path / "gate"
    gate.mkdir()
    (tmp_path / "policy.toml").write_text(f'filesystem.read = ["{gate}"]')
    job = unique_sleep()
    held = {"prompt": f"$ test -e {gate}/open || {job}", "policy": "policy.toml"}
    batch.write({"id": "quick"}, {"id": "held", **held}, {"id": "last", "needs": "held"})

    with batch.start() as process:
        wait_until(lambda: is_running(job) and batch.lines())
        assert "another batch" in batch.run().stderr
        assert cli("steer", "held", "$ echo remembered").returncode == 0
        process.kill()
    wait_until(lambda: not is_running(job))
    with (batch.out / "results.jsonl").open("a") as file:
        file.write('{"id": "held", "sta')

    with batch.start("-j", 1) as process:
        wait_until(lambda: is_running(job))
        first = sessions()["held"]["id"]
        (worker,) = workers_of(process.pid)
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: state_of("held") == "tool" and sessions()["held"]["id"] != first)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "2 runs left" in process.stdout.read()

    (gate / "open").touch()
    asked = len(batch.model.requests)
    assert batch.run().returncode == 0 and len(batch.model.requests) == asked + 4
    assert list(batch.results()) == ["quick", "held", "last"]
    assert batch.results()["held"]["text"] == "remembered"


def workers_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(c) for c in children if "fleet.worker" in Path(f"/proc/{c}/cmdline").read_text()]
