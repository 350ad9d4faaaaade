"""This module describes what scripted runs print and leave: events, results and listings."""

import base64
import json

from compatibility.comparison import shape_of
from compatibility.user_files import sample_settings
from support import cli, error_reply, make_files, parse_events, run_flags, user_messages

from oarlock.testing import Call, ScriptedModel

IMAGE = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
LISTINGS = [
    "auth status",
    "ext list",
    "mcp list",
    "models own",
    "repo manifest",
    "sandbox explain",
    "sessions list",
    "sessions show first",
    "sessions tree first",
    "sessions diff first",
    "sessions undo first",
    "sessions fork first",
    "notes status",
    "trust",
]
# What lies below these paths depends on the host, or is worded for the model.
_FREE_FORM = {
    "oarlock sandbox explain --json": "environment.",
    "batch file trajectory.json": "agent.tool_definitions[].",
}


def describe_events(events):
    by_kind = {}
    for event in events:
        by_kind.setdefault(event["kind"], []).append(event)
    return {f"event {kind}": shape_of(*by_kind[kind]) for kind in sorted(by_kind)}


def observe(folder):
    workspace = folder / "project"
    make_files(workspace, {"a.gif": IMAGE, ".oarlock/config.toml": 'instructions = "Be brief."'})
    described = _observe_runs(workspace) | _observe_batch(folder) | _observe_listings(workspace)
    for owner, prefix in _FREE_FORM.items():
        shape = described[owner]
        described[owner] = {path: shape[path] for path in shape if not path.startswith(prefix)}
    return described


def _observe_runs(workspace):
    steps = [
        error_reply(500, "try again"),
        Call("read", path="a.gif"),
        Call("execute", command="echo 42 > answer; touch /usr/refused"),
        Call("agent", action="start", name="helper", message="help"),
        Call("agent", action="rename", agent_id="helper", name="renamed"),
    ]

    def script(request):
        if user_messages(request)[0] == "help" or not steps:
            return "Done."
        return steps.pop(0)

    with ScriptedModel(script) as model:
        flags = [*run_flags(model, workspace), "--mode", "json", "--input", "json"]
        prompt = json.dumps({"command": "prompt", "text": "go"})
        done = cli(*flags, "--name", "first", "--verify", "test -s answer", input=f"{prompt}\n")
    assert done.returncode == 0, done
    events = parse_events(done.stdout)
    statuses = {"completed": done.returncode}
    tools = _describe_tools(model.requests[0])

    endings = {
        "failed": (error_reply(401, "wrong key"), []),
        "bad usage": ("Done.", ["--policy", "missing.toml"]),
        "unverified": ("Done.", ["--verify", "false", "--verify-retries", "0"]),
        "budget": (Call("ls"), ["--max-steps", "1"]),
        "waiting": (Call("execute", command="true"), ["--permission", "ask", "--on-ask", "park"]),
    }
    for ending, (step, flags) in endings.items():
        with ScriptedModel([step]) as model:
            done = cli(*run_flags(model, workspace), "--mode", "json", *flags, "go")
        statuses[ending] = done.returncode
        events += parse_events(done.stdout)
    return describe_events(events) | tools | {"exit status of run": statuses}


def _describe_tools(request):
    """Hooks, `--tools` and readers of events rely on the names of tools and of their arguments."""
    described = {}
    for tool in request["tools"]:
        arguments = tool["function"]["parameters"].get("properties", {})
        types = {name: schema.get("type", "any") for name, schema in arguments.items()}
        described[f"tool {tool['function']['name']}"] = types
    return described


def _observe_batch(folder):
    task = {"id": "a", "prompt": "go", "inputs": {}, "verify": "test -s answer"}
    make_files(folder, {"tasks.jsonl": json.dumps(task)})
    with ScriptedModel([Call("write", path="answer", content="42"), "Done."]) as model:
        flags = ["--base-url", model.url, "--model", "m", "--predictions", "predictions.json"]
        done = cli("batch", "tasks.jsonl", "--out", "out", "--json", *flags, cwd=folder)
    assert done.returncode == 0, done

    described = {"oarlock batch --json": shape_of(json.loads(done.stdout))}
    names = ("results.jsonl", "summary.json", "a/trajectory.json", "a/verification.json")
    for path in (*(folder / "out" / name for name in names), folder / "predictions.json"):
        described[f"batch file {path.name}"] = shape_of(json.loads(path.read_text()))
    return described


def _observe_listings(workspace):
    printed = {}
    with sample_settings():
        for listing in LISTINGS:
            done = cli(*listing.split(), "--json", cwd=workspace)
            assert done.stdout, done
            printed[listing] = json.loads(done.stdout)

    described = {f"oarlock {listing} --json": shape_of(printed[listing]) for listing in LISTINGS}
    described["providers"] = {row["provider"]: "listed" for row in printed["auth status"]}
    return described
