"""Hosted rollouts from Python. scripts/node/hosted.test.ts has the failures of trainers, models and hosts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from real_node import CHECKOUT

from rollbox import CallerError, PlatformError
from rollbox.hosted import ModelError, post

AGENT = """
import subprocess
from words import SHOUT

async def play(client, task):
    box = await client.sandbox("work")
    subprocess.run(["python3", "-c", "import rollbox; print('a child has the client')"], check=True)
    return {"said": (await box.exec(["echo", task["word"] + SHOUT])).stdout, "seed": task["seed"]}
"""
FILES = {"agent.py": AGENT, "words/__init__.py": "SHOUT = '!'"}

JOIN = f"""
import {{ connect }} from '{CHECKOUT.as_uri()}/dist/sdk/index.js';
const [name, files] = process.argv.slice(1);
const client = await connect();
const rollout = await client.host({{
  name, files: JSON.parse(files), entry: 'agent:play', input: {{ seed: 2 ** 40, word: 'é' }},
  memoryMb: 256, quota: {{ memoryMb: 2048 }}, timeoutMs: 600000,
}});
console.log(JSON.stringify([rollout.resumed, rollout.project, (await rollout.wait()).value]));
await client.close();
"""


def test_a_loop_that_python_began_is_joined_from_either_language(node, sync_client, name):
    task = {"word": "é", "seed": 2**40}
    options = {"entry": "agent:play", "memory_mb": 256, "quota": {"memory_mb": 2048}, "timeout_ms": 600_000}
    rollout = sync_client.host(name, files=FILES, input=task, **options)
    assert not rollout.resumed
    value = {"said": "é!\n", "seed": 2**40}
    joined = node.succeed("node", "--input-type=module", "-e", JOIN, name, json.dumps(FILES))
    assert json.loads(joined) == [True, rollout.project, value]

    result = sync_client.host(name).wait()
    assert (result.value, result.log) == (value, "a child has the client\n")
    assert "".join(chunk.text for chunk in rollout.output()) == result.log
    assert [(each.sandbox.status, len(each.steps)) for each in rollout.histories()] == [("stopped", 1)]
    with pytest.raises(CallerError, match="not what was recorded"):
        sync_client.host(name, files=FILES, input={}, **options)


async def test_blame_and_restart(client, name):
    files = {"agent.py": "import time\ndef main(client, seconds):\n    time.sleep(1 / seconds)"}
    rollout = await client.host(name, files=files, input=0.001)
    await client.fault(name, "lost")
    with pytest.raises(PlatformError):
        await rollout.wait()
    again = await client.host(name, files=files, input=0, if_exists="restart")
    assert again.project != rollout.project
    with pytest.raises(CallerError, match="ZeroDivisionError") as raised:
        await again.wait()
    assert raised.value.code == "loop-failed"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "No loop has been started"),
        ({"input": 1}, "give files"),
        ({"files": {"/a.py": ""}}, "relative path"),
        ({"files": FILES, "input": b""}, "must be JSON"),
        ({"files": FILES, "quota": {"boxes": 1}}, "boxes"),
        ({"files": FILES, "env": {"ROLLBOX_TOKEN": "x"}}, "ROLLBOX_TOKEN"),
    ],
)
def test_mistakes_are_named(sync_client, name, arguments, problem):
    with pytest.raises(CallerError, match=problem):
        sync_client.host(name, **arguments)


def test_post_waits_out_an_absence_but_not_a_refusal(monkeypatch):
    monkeypatch.setattr("rollbox.hosted._model._FIRST_PAUSE_S", 0)
    monkeypatch.setenv("no_proxy", "*")
    statuses = [500, 500, 500, None, 503, 429, 500, 200, 400, 500, 500, 500, 500]

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if status := statuses.pop(0):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            assert post(url, {"a": 1}) == {"a": 1}
            for status in 400, 500:
                with pytest.raises(ModelError, match=f"answered {status}: 7"):
                    post(url, 7)
        finally:
            server.shutdown()
    assert statuses == []
