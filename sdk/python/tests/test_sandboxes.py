"""Each call, on a real node."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from real_node import CHECKOUT, until

import rollbox
from rollbox import CallerError, PlatformError, Transferred, WorkloadError


def test_a_deadline_moves_and_use_is_measured(sync_client):
    box = sync_client.sandbox(deadline_ms=3_600_000, on_deadline="pause")
    assert box.set_deadline(5, only_later=True).deadline.in_ms == 3_600_000
    assert box.set_deadline(None).deadline is None
    assert (box.measure().disk_mb, box.measure(disk=True).disk_total_mb > 0) == (None, True)
    box.set_deadline(1)
    until("it has paused", lambda: sync_client.info(box.name).status == "paused")
    box.stop()


async def test_commands(client, name):
    box = await client.sandbox(name, env={"A": "1"}, secrets={"KEY": "hunter2"})
    result = await box.exec(r"echo $A $B $KEY; printf '\377' >&2; exit 3", env={"B": "2"})
    assert (result.ok, result.exit_code, result.stdout) == (False, 3, "1 2 *******\n")
    assert (result.stderr, result.stderr_raw) == ("\ufffd", b"\xff")
    large = os.urandom(700_000)
    assert (await box.exec(["cat"], stdin=large)).stdout_raw == large
    _, where = await asyncio.gather(box.shell("cd /etc"), box.shell("pwd"))
    assert where.stdout == "/etc\n"
    with pytest.raises(CallerError, match="timeout_ms"):
        await box.exec("true", timeout_ms=-1)
    heard = []

    async def listen(text, data):
        heard.append(text)

    await box.exec("echo a; echo é", on_stdout=listen)
    assert "".join(heard) == "a\né\n"
    await box.kill_processes()
    history = await client.history(name)
    assert [step.id for step in history.steps] == [1, 2, 3, 4, 5, 6]
    assert history.steps[0].result == result
    assert "".join([chunk.text async for chunk in client.output(history.sandbox, 5)]) == "a\né\n"
    assert (
        b"".join([part async for part in client.bytes(history.sandbox, history.steps[1].action["stdin"])])
        == large
    )


async def test_remember(client, name):
    box = await client.sandbox(name)
    with pytest.raises(ZeroDivisionError):
        await box.remember("turn", lambda: 1 / 0)
    tokens = tuple(range(50_000))
    assert await box.remember("turn", lambda: asyncio.sleep(0, tokens), inputs={"a": 1}) == list(tokens)
    with pytest.raises(CallerError, match="called on this handle before"):
        await box.remember("turn", list)
    again = await client.sandbox(name)
    with pytest.raises(CallerError, match='if_exists="restart"') as refused:
        await again.remember("turn", list, inputs={"a": 2})
    assert refused.value.code == "diverged"
    assert await again.remember("turn", pytest.fail, inputs={"a": 1.0}) == list(tokens)
    with pytest.raises(CallerError, match="taken over"):
        await box.exec("true")


def test_processes_and_terminals(sync_client):
    with sync_client.sandbox() as box:
        cat = box.spawn("cat", keep_stdin_open=True)
        cat.stdin.write("one")
        assert next(cat.output()).text == "one"
        cat.stdin.end()
        assert box.process(cat.step).wait().stdout == "one"
        assert [chunk.text for chunk in cat.output(stdout_offset=1)] == ["ne"]
        sleeper = box.spawn(["sleep", "1000"])
        sleeper.kill(signal.SIGKILL)
        assert sleeper.wait().signal == "SIGKILL"
        terminal = box.terminal("read word; stty size; echo got-$word")
        terminal.resize(columns=100, rows=30)
        terminal.write("it\n")
        assert terminal.wait().stdout.endswith("30 100\r\ngot-it\r\n")
    assert sync_client.history(box.name).sandbox.status == "stopped"


def test_files_and_transfers(sync_client, name, tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / "large").write_bytes(large := os.urandom(1024 * 1024))
    (source / "run").write_text("echo ran")
    (source / "run").chmod(0o700)
    box = sync_client.sandbox(name)
    assert box.files.upload(source, "/in") == Transferred(2, len(large) + 8, [])
    assert box.exec("ln -s /etc /in/link; /in/run").stdout == "ran\n"
    assert box.files.download("/in", tmp_path / "back") == Transferred(2, len(large) + 8, ["/in/link"])
    assert (tmp_path / "back/large").read_bytes() == large
    assert os.access(tmp_path / "back/run", os.X_OK)
    assert os.listdir(tmp_path / "back/empty") == []
    box.files.write("/a/b", "é", mode=0o600)
    assert box.files.read_text("/a/b") == "é"
    assert box.files.list("/a") == [rollbox.FileEntry("b", "file", 2, 0o600)]
    box.files.download("/a/b", tmp_path / "back/run")
    assert (tmp_path / "back/run").read_bytes() == "é".encode()
    box.files.remove("/a")
    with pytest.raises(WorkloadError):
        box.files.download("/a/b", tmp_path / "missing")
    with pytest.raises(CallerError, match="failed on this machine"):
        box.files.upload(tmp_path / "missing", "/a")
    assert sorted(os.listdir(tmp_path)) == ["back", "source"]
    (source / "more").touch()
    with pytest.raises(CallerError, match="Has it changed"):
        sync_client.sandbox(name).files.upload(source, "/in")


async def test_snapshots_and_forks(client, name):
    box = await client.sandbox(name, secrets={"KEY": "hunter2"})
    await box.files.write("/state", "set up")
    children = await box.fork(2)
    assert [(await child.exec("cat /state; echo ${#KEY}")).stdout for child in children] == ["set up7\n"] * 2
    async with await client.sandbox(image=await box.snapshot()) as fresh:
        assert await fresh.files.read("/state") == b"set up"
    again = await client.sandbox(name, secrets={"KEY": "hunter2"})
    await again.files.write("/state", "set up")
    child, _ = await again.fork(2)
    assert (child.id, child.resumed) == (children[0].id, True)
    assert (await child.exec("cat /state; echo ${#KEY}")).replayed


def test_many_sandboxes_and_nodes(sync_client, name):
    client, labels = sync_client, {"job": name}
    box, other = (client.sandbox(f"{name}/{index}", labels=labels) for index in range(2))
    assert (box.pause().status, box.wake().status) == ("paused", "running")
    assert (client.pause(labels=labels), client.wake(box.name)) == (2, 1)
    assert client.attach(other.name).status == "paused"
    client.wake(labels=labels)
    assert client.attach(other.name).status == "running"
    assert client.attach(box.name).exec("true").ok
    assert client.annotate(box.name, {"mean_reward": 0.5}).annotations == {"mean_reward": 0.5}
    assert client.fault(other.name, "lost").error.code == "lost"
    with pytest.raises(PlatformError):
        other.exec("true")
    assert [node.node for node in client.status().nodes] == [box.node]
    assert client.usage(box.node, limit=1).report.sandboxes >= 1
    assert client.drain(box.node, undo=True) >= 1
    with pytest.raises(CallerError, match="at least one label"):
        client.delete(labels={})
    client.stop(labels=labels)
    until(
        "both are listed",
        lambda: [found.status for found in client.list(labels=labels)] == ["stopped", "lost"],
    )
    client.delete(labels=labels)
    with pytest.raises(CallerError) as refused:
        client.history(box.name)
    assert refused.value.code == "not-found"


async def test_two_thousand_steps_in_flight(client):
    boxes = await asyncio.gather(*(client.sandbox() for _ in range(4)))
    calls = [boxes[index % 4].remember(str(index), lambda index=index: index) for index in range(2000)]
    assert await asyncio.gather(*calls) == list(range(2000))


def test_threads_share_a_handle_and_run_their_own_callbacks(sync_client):
    box = sync_client.sandbox()
    together = threading.Barrier(8, timeout=180)

    def work(index):
        def make():
            together.wait()
            return [threading.get_ident() == thread, box.exec(f"echo {index}").stdout]

        thread = threading.get_ident()
        return box.remember(str(index), make)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[True, f"{index}\n"] for index in range(8)]


def test_connecting_names_what_is_wrong(node, monkeypatch, tmp_path):
    def code(*args, **options):
        with pytest.raises(rollbox.RollboxError) as refused:
            rollbox.sync.connect(*args, **options)
        return refused.value.code

    url = node.file["url"]
    assert code(url, token="wrong") == "denied"
    assert code(url) == "denied", "the home's token goes to no address that was given"
    assert code(project="a.b") == code("nats://host:port") == code("nats://a:b@127.0.0.1") == "invalid"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert code(f"127.0.0.1:{unheard.getsockname()[1]}") == "unavailable"
    monkeypatch.setenv("ROLLBOX_HOME", str(tmp_path))
    assert code() == "unavailable"
    monkeypatch.setenv("ROLLBOX_URL", url)
    monkeypatch.setenv("ROLLBOX_TOKEN", node.file["token"])
    rollbox.sync.connect().close()


def test_tls_passwords_and_permissions(node, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    node.succeed("openssl", "req", "-x509", "-nodes", *curve, *subject, "-keyout", key, "-out", certificate)
    (tmp_path / "nats.conf").write_text(f"""
        listen: "127.0.0.1:-1"
        ports_file_dir: "{tmp_path}"
        tls {{ cert_file: "{certificate}", key_file: "{key}" }}
        authorization {{ users: [{{ user: a, password: b, permissions: {{ publish: "rollbox.v1.Mine.>" }} }}] }}""")
    node.launch(shutil.which("nats-server") or "/usr/sbin/nats-server", "-c", tmp_path / "nats.conf")
    ports = until("NATS listens", lambda: "".join(file.read_text() for file in tmp_path.glob("*.ports")))
    (url,) = json.loads(ports)["nats"]
    good = {
        "user": "a",
        "password": "b",
        "project": "Mine",
        "tls": ssl.create_default_context(cafile=certificate),
    }
    for change, problem in [
        ({}, "No Rollbox node answers"),
        ({"password": "wrong"}, "refused the credential"),
        ({"project": "Other"}, "no access to project"),
        ({"tls": True}, "certificate verify failed"),
    ]:
        with pytest.raises(rollbox.RollboxError, match=problem):
            rollbox.sync.connect(url, **{**good, **change})


def test_the_manuals_program_runs_and_replays(node):
    program = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text("utf-8"), re.DOTALL)[
        1
    ]
    assert [node.succeed(sys.executable, "-c", program) for _ in range(2)] == ["True False\n", "True True\n"]
