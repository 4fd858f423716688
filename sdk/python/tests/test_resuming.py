"""Rollouts on a real node that lose their worker, their replies, their daemon or their language."""

import asyncio
import contextlib
import copy
import json
import pickle
import signal
import sys

import numpy
import pytest
from real_node import CHECKOUT

import rollbox
from rollbox import CallerError
from rollbox._link import NoReply

#: Counts its runs, says so, and then waits for /gate.
HELD = "echo ran >> /count; echo held; until [ -e /gate ]; do sleep 0.05; done; cat /count"

IN_TYPESCRIPT = f"""
import {{ connect }} from '{CHECKOUT.as_uri()}/dist/sdk/index.js';
const [name, folder] = process.argv.slice(1);
const client = await connect();
const box = await client.sandbox({{ name, cpus: 1, lifetimeMs: 2e9, env: {{ A: '1', B: '2' }} }});
const inputs = {{ tokens: [1, 2], temperature: 1, seed: 2 ** 40, tiny: 1e-7, image: Buffer.from([255]) }};
const value = await box.remember('turn', () => ({{ by: 'TypeScript', seed: 2 ** 40 }}), {{ inputs }});
await box.files.upload(folder, '/in');
await box.files.download('/in', `${{folder}}-back`);
const [child] = await box.fork(1);
const result = await child.exec(`echo ${{value.seed}}; wc -c`, {{ timeoutMs: 600000, stdin: Buffer.alloc(70000) }});
console.log(JSON.stringify([value.by, result.stdout, result.replayed]));
await client.close();
"""


def in_python(client, name, folder):
    box = client.sandbox(name, cpus=1.0, lifetime_ms=2_000_000_000, env={"B": "2", "A": "1"})
    inputs = {
        "image": b"\xff",
        "tiny": 1e-7,
        "seed": numpy.int64(2**40),
        "temperature": 1.0,
        "tokens": (1, 2),
    }
    value = box.remember("turn", lambda: {"by": "Python", "seed": 2**40}, inputs=inputs)
    box.files.upload(folder, "/in")
    box.files.download("/in", f"{folder}-back")
    (child,) = box.fork(1)
    result = child.exec(f"echo {value['seed']}; wc -c", timeout_ms=6e5, stdin=bytes(70_000))
    return [value["by"], result.stdout, result.replayed]


@pytest.mark.parametrize("first", ["Python", "TypeScript"])
def test_a_rollout_resumes_in_the_other_language(first, node, sync_client, name, tmp_path):
    folder = tmp_path / "folder"
    (folder / "a/empty").mkdir(parents=True)
    for file in "a/z", "b", "\uff5e", "😀":
        (folder / file).write_text(file, encoding="utf-8")
    runs = [
        lambda: in_python(sync_client, name, folder),
        lambda: json.loads(node.succeed("node", "--input-type=module", "-e", IN_TYPESCRIPT, name, folder)),
    ]
    begin, resume = runs if first == "Python" else reversed(runs)
    assert begin() == [first, "1099511627776\n70000\n", False]
    step_count = sync_client.history(name).sandbox.step_count
    assert resume() == [first, "1099511627776\n70000\n", True]
    assert sync_client.history(name).sandbox.step_count == step_count


async def test_a_long_rollout_fast_forwards_from_pages(client, name, monkeypatch):
    async def play(box, turns, sample):
        seen = []
        for turn in range(turns):
            word = await box.remember(f"turn-{turn}", sample, inputs=[turn])
            result = await box.exec(["cat"], stdin=word * (70_000 if turn == 3 else 1))
            seen.append((word, result.stdout, result.replayed))
        return seen

    letters = iter("abcdefghijklmnopqrstuvwxyz")
    first = await play(await client.sandbox(name), 20, lambda: next(letters))
    asked, ask = [], client._link.ask
    monkeypatch.setattr(
        client._link, "ask", lambda *args, **more: asked.append(args[0]) or ask(*args, **more)
    )
    monkeypatch.setattr("rollbox._read_ahead._TRUSTED_MS", 3_600_000)
    box = await client.sandbox(name)
    assert await play(box, 19, pytest.fail) == [(word, stdout, True) for word, stdout, _ in first[:19]]
    assert (asked.count("step"), asked.count("history")) == (1, 1)
    with pytest.raises(CallerError, match="diverged"):
        await box.exec(["cat"], stdin="other")
    await box.stop()


async def held(box):
    """The task of a command that has begun."""
    begun = asyncio.Event()
    task = asyncio.create_task(box.exec(HELD, on_stdout=lambda *_: begun.set()))
    await begun.wait()
    return task


@pytest.mark.parametrize("victim", ["daemon", "nats"])
async def test_a_command_outlives_a_killed_server(victim, node, client, name):
    box = await client.sandbox(name)
    command = await held(box)
    await asyncio.to_thread(getattr(node, f"kill_{victim}"))
    opening = box.files.write("/gate", "")
    await asyncio.to_thread(node.up)
    await opening
    assert (await command).stdout == "held\nran\n"


async def test_lost_replies_run_nothing_twice(client, name, monkeypatch):
    transport = client._link.transport
    request, seen = transport.request, set()

    def lossy(subject, data, timeout_ms):
        reply = request(subject, data, timeout_ms)
        if data in seen:
            return reply
        seen.add(data)
        lost = asyncio.get_running_loop().create_future()
        reply.add_done_callback(lambda _: lost.done() or lost.set_result(NoReply("timeout")))
        return lost

    monkeypatch.setattr(transport, "request", lossy)
    box = await client.sandbox(name)
    await asyncio.gather(*(box.shell(f"echo {index} >> /count", stdin=bytes(70_000)) for index in range(3)))
    samples = iter(range(9))
    assert await box.remember("turn", lambda: next(samples)) == 0
    assert await box.files.read_text("/count") == "0\n1\n2\n"
    assert next(samples) == 1


async def test_cancellation_lets_go_of_a_sandbox(client):
    box = await client.sandbox()
    begun = asyncio.Event()

    async def rollout():
        async with box:
            await box.exec(HELD, on_stdout=lambda *_: begun.set())

    task = asyncio.create_task(rollout())
    await begun.wait()
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    await box.files.write("/gate", "")
    assert (await box.process(1).wait()).stdout == "held\nran\n"


WORKER = f"""
import signal, sys, rollbox
if sys.argv[1] == "handled":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
with rollbox.sync.connect() as client, client.sandbox() as box:
    box.exec({HELD!r}, on_stdout=lambda *_: print(box.name, flush=True))
"""


@pytest.mark.parametrize("handling", ["handled", "unhandled"])
def test_sigterm_lets_go_of_a_sandbox(handling, node, sync_client):
    worker = node.python(WORKER, handling)
    name = worker.stdout.readline().strip()
    worker.terminate()
    assert worker.communicate(timeout=180)[1] == ""
    assert worker.returncode == (143 if handling == "handled" else -signal.SIGTERM)
    sync_client.attach(name).files.write("/gate", "")
    result = sync_client.sandbox(name).exec(HELD)
    assert (result.stdout, result.replayed) == ("held\nran\n", True)


async def test_of_copies_that_race_for_a_position_one_wins(client, name):
    box = await client.sandbox(name)
    await box.exec("true")
    copies = [box, copy.deepcopy(box), *map(pickle.loads, [pickle.dumps(box)] * 2)]
    ends = await asyncio.gather(*(each.exec("echo ran >> /count") for each in copies), return_exceptions=True)
    assert sorted(getattr(end, "code", "ran") for end in ends) == ["ran", *["superseded"] * 3]
    for each in copies:
        assert (await each.exec("cat /count", key="look")).stdout == "ran\n"


def test_a_pickled_handle_goes_on_in_another_process_and_comes_back(node, sync_client, name):
    box = sync_client.sandbox(name, secrets={"KEY": "hunter2"})
    box.shell("cd /etc")
    pickled = pickle.dumps(box)
    assert b"hunter2" not in pickled
    assert node.file["token"].encode() not in pickled
    task = """
import pickle, sys
box = pickle.loads(bytes.fromhex(sys.argv[1]))
print(box.shell("pwd").stdout, pickle.dumps(box).hex())"""
    stdout, stderr = node.python(task, pickled.hex()).communicate(timeout=180)
    assert stderr == ""
    folder, returned = stdout.split()
    assert folder == "/etc"
    stranger = node.launch(sys.executable, "-c", task, pickled.hex(), env={"ROLLBOX_HOME": str(node.folder)})
    assert "set ROLLBOX_URL and ROLLBOX_TOKEN" in stranger.communicate(timeout=180)[1]
    with pytest.raises(CallerError, match="Another copy of this handle"):
        box.shell("pwd")
    box = pickle.loads(bytes.fromhex(returned))
    assert isinstance(box, rollbox.sync.Sandbox)
    assert box.shell("echo ${#KEY}").stdout == "7\n"
    with pytest.raises(CallerError, match="are not pickled"):
        box.fork(1)
    with pytest.raises(TypeError, match="credential"):
        pickle.dumps(sync_client)


def test_a_forked_process_has_copies_and_leaves_its_parent_connected(node):
    script = """
import os, sys, warnings, rollbox
warnings.filterwarnings("ignore", "This process")
with rollbox.sync.connect(caller="the same in both") as client, client.sandbox() as box:
    if os.fork() == 0:
        print(box.exec("echo child").stdout, end="")
        sys.exit()
    os.wait()
    try:
        box.exec("echo child")
    except rollbox.CallerError as error:
        print(error.code, box.exec("echo parent", key="k").stdout, end="")"""
    assert node.python(script).communicate(timeout=180) == ("child\nsuperseded parent\n", "")
