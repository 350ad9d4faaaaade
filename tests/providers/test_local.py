"""The embedded model's set-up, against a hub on loopback. tests/end_to_end runs the real one."""

import hashlib
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import numpy as np
import pytest
from support import cli, is_alive, parse_events, read_until, started, wait_until

QWEN = "/Qwen/Qwen3-4B-GGUF/resolve/main/"
SMOL = "/HuggingFaceTB/SmolLM2-1.7B-Instruct/resolve/main/"

# Speaks llama-server's command line and routes, and answers with what it was given.
LLAMA_SERVER = """
import http.server, json, os, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        keyed = self.headers["authorization"] == "Bearer " + os.environ["LLAMA_API_KEY"]
        facts = json.dumps({"argv": sys.argv, "pid": os.getpid(), "keyed": keyed, **request})
        self.do_GET()
        stay = request["messages"][-1]["content"] == "stay"
        choice = {"delta": {"content": facts}, "finish_reason": None if stay else "stop"}
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\\n\\n".encode())
        time.sleep(600 * stay)
address = sys.argv[sys.argv.index("--host") + 1], int(sys.argv[sys.argv.index("--port") + 1])
http.server.HTTPServer(address, Handler).serve_forever()
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_HEAD(self):
            path = self.path.replace("a" * 40, "main")
            self.data = files.get(path, b"")
            self.send_response(200 if path in files else 403)
            self.send_header("content-length", len(self.data))
            self.send_header("etag", hashlib.sha1(self.data).hexdigest())
            self.send_header("x-repo-commit", "a" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.data[: len(self.data) // 2])
            time.sleep(2.1 if len(self.data) > 1e6 else 0)  # long enough to report progress
            self.wfile.write(self.data[len(self.data) // 2 :])

    program = tmp_path / "bin/llama-server"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{LLAMA_SERVER}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield files
        server.shutdown()


@pytest.mark.slow
def test_the_default_is_announced_cached_served_and_stopped(hub, workspace):
    hub[QWEN + "Qwen3-4B-Q4_K_M.gguf"] = bytes(25_000_000)
    first = cli("run", "-C", workspace, "hi")
    assert "Downloading Qwen/Qwen3-4B-GGUF (25 MB)" in first.stderr and "% of 25 MB" in first.stderr
    facts = json.loads(first.stdout)
    assert facts["keyed"] and "127.0.0.1" in facts["argv"] and len(facts["tools"]) > 4
    wait_until(lambda: not is_alive(facts["pid"]))

    hub.clear()
    with started("run", "-C", workspace, "--model", "local", "--mode", "json", "stay") as process:
        pid = json.loads(read_until(process, "text_delta")[-1]["text"])["pid"]
        assert is_alive(pid)
        process.kill()
    wait_until(lambda: not is_alive(pid))


def test_a_refusal_falls_back_to_a_small_model_that_is_converted(hub, workspace, home):
    rows = np.repeat(np.arange(32, dtype=np.float32), 32).reshape(32, 32)
    data = (rows.view(np.uint32) >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": [32, 32], "data_offsets": [0, len(data)]}
    header = json.dumps({"model.layers.0.self_attn.q_proj.weight": entry}).encode()
    config = dict.fromkeys(["num_attention_heads", "num_key_value_heads", "vocab_size"], 4)
    config |= dict.fromkeys(["hidden_size", "intermediate_size", "max_position_embeddings"], 32)
    config |= dict.fromkeys(["num_hidden_layers", "bos_token_id", "eos_token_id", "rope_theta"], 1)
    tokenizer = {"model": {"vocab": {"a": 0, "b": 1}, "merges": ["a b"]}, "added_tokens": []}
    hub[SMOL + "model.safetensors"] = len(header).to_bytes(8, "little") + header + data
    hub[SMOL + "config.json"] = json.dumps(config | {"rms_norm_eps": 1e-5}).encode()
    hub[SMOL + "tokenizer.json"] = json.dumps(tokenizer).encode()

    done = cli("run", "-C", workspace, "hi")
    assert "refused Qwen/Qwen3-4B-GGUF (HTTP 403). Taking SmolLM2-1.7B-Instruct" in done.stderr
    facts = json.loads(done.stdout)
    assert [tool["function"]["name"] for tool in facts["tools"]] == [
        "read",
        "write",
        "edit",
        "execute",
    ]
    assert len(facts["messages"][0]["content"]) < 200 and "--chat-template-file" in facts["argv"]
    (tensor,) = gguf.GGUFReader(home / "cache/models/SmolLM2-1.7B-Instruct.gguf").tensors
    first_head = gguf.dequantize(tensor.data, tensor.tensor_type)[:8, 0].round().tolist()
    assert (tensor.name, first_head) == ("blk.0.attn_q.weight", [0, 4, 1, 5, 2, 6, 3, 7])


def test_no_model_to_be_had(hub, workspace):
    done = cli("run", "-C", workspace, "--mode", "json", "hi")
    (event,) = parse_events(done.stdout)
    assert (done.returncode, event["data"]["error_kind"]) == (1, "local_model")
    assert "[local] gguf" in event["text"]
