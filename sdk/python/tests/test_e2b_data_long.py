"""E2B's own Python package, blocking and async, on commands, terminals, files and git."""

import asyncio
import inspect
import io
import os
import urllib.request

import e2b
import httpx
import pytest


async def done(value):
    """Lets one test drive both of the package's clients."""
    return await value if inspect.isawaitable(value) else value


async def until(probe):
    while not probe():
        await asyncio.sleep(0.02)


@pytest.fixture(params=[e2b.Sandbox, e2b.AsyncSandbox], ids=["sync", "async"])
def create(request, gateway):
    made = []

    async def create(**options):
        made.append(await done(request.param.create(timeout=3600, request_timeout=600, **options)))
        return made[-1]

    yield create
    for box in made:
        e2b.Sandbox.kill(box.sandbox_id)


def is_async(box):
    return isinstance(box, e2b.AsyncSandbox)


async def printed(box, script, **options):
    return (await done(box.commands.run(script, timeout=0, **options))).stdout


async def stream_input(box, module, pid, chunks):
    if not is_async(box):
        module.stream_input(pid, chunks)
        return
    async with module.stream_input(pid) as handle:
        for chunk in chunks:
            await handle.send(chunk)


async def test_commands(create):
    box = await create(envs={"SHARED": "all"})
    where = "echo $(id -un) $PWD $SHARED $OWN"
    assert await printed(box, where) == "user /home/user all\n"
    assert await printed(box, where, user="root", cwd="/tmp", envs={"OWN": "own"}) == "root /tmp all own\n"
    assert await printed(box, "seq 400000") == "".join(f"{n}\n" for n in range(1, 400001))

    heard = []
    with pytest.raises(e2b.CommandExitException) as failed:
        await printed(box, "printf é; printf oops >&2; exit 3", on_stderr=heard.append)
    assert (failed.value.exit_code, failed.value.stdout, heard) == (3, "é", ["oops"])
    with pytest.raises(e2b.TimeoutException):
        await done(box.commands.run("sleep 1000", timeout=0.3))
    with pytest.raises(e2b.InvalidArgumentException, match="nowhere"):
        await printed(box, "true", cwd="/nowhere")


async def test_background_commands(create):
    box = await create()
    commands = box.commands
    first = await done(commands.run("cat", background=True, stdin=True, timeout=0))
    assert [(each.pid, each.args) for each in await done(commands.list())] == [
        (first.pid, ["-l", "-c", "cat"])
    ]
    await done(first.send_stdin("one "))
    await done(first.disconnect())
    await done(commands.send_stdin(first.pid, b"two "))
    await stream_input(box, commands, first.pid, ["three ", b"x" * 200_000])
    second = await done(commands.connect(first.pid, timeout=0))
    await done(commands.close_stdin(first.pid))
    assert (await done(second.wait())).stdout == "one two three " + "x" * 200_000
    with pytest.raises(e2b.NotFoundException):
        await stream_input(box, commands, first.pid, ["late"])

    sleeper = await done(commands.run("sleep 1000", background=True, timeout=0))
    assert await done(commands.kill(sleeper.pid))
    with pytest.raises(e2b.CommandExitException, match="code -1"):
        await done(sleeper.wait())
    assert not await done(sleeper.kill())


async def test_terminals(create):
    box = await create()
    screen = bytearray()
    listening = {"on_data": screen.extend} if is_async(box) else {}
    first = await done(box.pty.create(e2b.PtySize(rows=30, cols=100), timeout=0, **listening))
    await done(first.disconnect())
    await done(box.pty.resize(first.pid, e2b.PtySize(rows=20, cols=50)))
    second = await done(box.pty.connect(first.pid, timeout=0, **listening))
    await done(box.pty.send_stdin(first.pid, b"echo $(stty size) "))
    await stream_input(box, box.pty, first.pid, [b"$TERM; ", b"exit\n"])
    await done(second.wait(**({} if is_async(box) else {"on_pty": screen.extend})))
    assert b"20 50 xterm-256color" in screen

    other = await done(box.pty.create(e2b.PtySize(rows=24, cols=80), **listening))
    assert [await done(box.pty.kill(other.pid)) for _ in range(2)] == [True, False]


async def test_files(create):
    box = await create()
    files = box.files
    written = await done(files.write("a/text", "é", metadata={"by": "me"}))
    assert (written.path, written.metadata) == ("/home/user/a/text", {"by": "me"})
    assert await done(files.read("a/text")) == await done(files.read("a/text", gzip=True)) == "é"

    paths = [f"/tmp/many/{name}" for name in ("sub/ü x", 'quo"te', "back\\slash", "line\nbreak")]
    for options in {}, {"use_octet_stream": True}, {"gzip": True}:
        entries = [{"path": path, "data": f"{path}{options}"} for path in paths]
        assert [each.path for each in await done(files.write_files(entries, **options))] == paths
        assert [await done(files.read(path)) for path in paths] == [each["data"] for each in entries]

    large = os.urandom(20 * 2**20 + 1)
    await done(files.write("/opt/large", io.BytesIO(large), user="root"))
    assert await done(files.read("/opt/large", format="bytes")) == large
    stream = await done(files.read("/opt/large", format="stream"))
    assert b"".join([chunk async for chunk in stream] if is_async(box) else stream) == large
    about = await done(files.get_info("/opt/large"))
    assert (about.size, about.owner, about.permissions) == (len(large), "root", "-rw-r--r--")

    assert [await done(files.make_dir("a/b/c")) for _ in range(2)] == [True, False]
    assert (await done(files.rename("a/text", "a/b/moved"))).metadata == {"by": "me"}
    await printed(box, "ln -s b a/link")
    listed = [(each.name, each.type.value) for each in await done(files.list("a", depth=2))]
    assert listed == [("b", "dir"), ("c", "dir"), ("moved", "file"), ("link", "symlink")]
    await done(files.remove("a"))
    assert not await done(files.exists("a"))
    for call in files.read, files.get_info, files.list:
        with pytest.raises(e2b.FileNotFoundException):
            await done(call("a"))


async def test_signed_urls(create):
    box = await create()
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    url = box.upload_url("a b", use_signature_expiration=3600)
    fetch(urllib.request.Request(url, b"signed", {"Content-Type": "application/octet-stream"})).close()
    with fetch(box.download_url("/home/user/a b", user="root")) as answer:
        assert answer.read() == b"signed"


async def test_watching(create):
    box = await create()
    await done(box.files.make_dir("watched/sub"))
    events = []
    listening = {"on_event": events.append, "timeout": 0} if is_async(box) else {}
    handle = await done(box.files.watch_dir("watched", recursive=True, include_entry=True, **listening))
    await done(box.files.write("watched/sub/file", "four"))
    if is_async(box):
        await until(lambda: len(events) >= 2)
    else:
        events = handle.get_new_events()
        assert handle.get_new_events() == []
    assert [(each.type.value, each.name, each.entry.size) for each in events] == [
        ("create", "sub/file", 4),
        ("write", "sub/file", 4),
    ]
    await done(handle.stop())
    with pytest.raises(e2b.FileNotFoundException):
        await done(box.files.watch_dir("missing", **listening))


async def test_git(create):
    box = await create()
    git, files = box.git, box.files
    origin, work, copy = (f"/home/user/{name}" for name in ("origin.git", "work", "copy"))

    async def publish(text):
        await done(files.write(f"{work}/file", text))
        await done(git.add(work))
        await done(git.commit(work, f"it's {text}"))
        await done(git.push(work, remote="origin", branch="main"))

    await done(git.configure_user("Test", "test@example.invalid"))
    await done(git.init(origin, bare=True, initial_branch="main"))
    await done(git.init(work, initial_branch="main"))
    await done(git.remote_add(work, "origin", origin))
    assert await done(git.remote_get(work, "origin")) == origin
    await publish("one")
    await done(git.clone(origin, path=copy))
    await publish("two")
    await done(git.pull(copy))
    assert await done(files.read(f"{copy}/file")) == "two"

    await done(git.create_branch(copy, "side"))
    assert (await done(git.branches(copy))).branches == ["main", "side"]
    await done(git.checkout_branch(copy, "main"))
    await done(git.delete_branch(copy, "side"))
    await done(files.write(f"{copy}/file", "three"))
    assert not (await done(git.status(copy))).is_clean
    await done(git.restore(copy, ["file"]))
    assert (await done(git.status(copy))).is_clean
    await done(git.reset(copy, mode="hard", target="HEAD~"))
    assert await done(files.read(f"{copy}/file")) == "one"
    await done(git.set_config("core.abbrev", "9"))
    assert await done(git.get_config("core.abbrev")) == "9"
    await done(git.dangerously_authenticate("name", "word", host="git.invalid"))
    assert await done(files.read(".git-credentials")) == "https://name:word@git.invalid\n"


async def test_a_server_is_reached_by_its_host_name(create, gateway):
    box = await create()
    await done(box.files.write("page", "served"))
    await done(box.commands.run("python3 -m http.server 8000", background=True, timeout=0))
    await done(box.commands.run("until (exec 3<> /dev/tcp/127.0.0.1/8000); do sleep 0.05; done", timeout=0))
    token = {"E2b-Traffic-Access-Token": box.traffic_access_token}

    def get(port, headers):
        # Not every resolver knows the names below "localhost".
        response = httpx.get(
            f"{gateway['E2B_API_URL']}/page",
            headers={"Host": box.get_host(port), **headers},
            timeout=None,
            trust_env=False,
        )
        return response.status_code, response.headers.get("rollbox-error") or response.text

    assert get(8000, token) == (200, "served")
    assert get(8000, {})[0] == 401
    assert get(8001, token) == (502, "port-closed")
    await done(box.beta_pause())
    assert get(8000, token)[0] == 502


async def test_our_fault_is_no_exit_code_and_no_time_out(create, client):
    box = await create()
    handle = await done(box.commands.run("sleep 1000", background=True, timeout=0))
    assert await done(box.is_running())
    await client.fault(box.sandbox_id, "lost")
    for call in handle.wait, lambda: box.commands.run("true"), lambda: box.files.read("a"):
        with pytest.raises(e2b.SandboxException, match="blame platform") as failed:
            await done(call())
        assert type(failed.value) is e2b.SandboxException
    assert not await done(box.is_running())


def test_a_flood_says_what_was_dropped(gateway):
    with e2b.Sandbox.create(timeout=3600) as box:
        size, kept = 70 * 2**20, 32 * 2**20
        handle = box.commands.run(f"yes | head -c {size}", background=True, timeout=0, retain_output=False)
        handle.wait()
        head, gap, tail = (
            box.commands.connect(handle.pid, timeout=0)
            .wait()
            .stdout.partition(f"\n[rollbox: {size - 2 * kept} bytes of output were dropped]\n")
        )
        assert (len(head), bool(gap), len(tail)) == (kept, True, kept)


def test_the_limits_of_disk_and_memory_are_the_workloads(gateway):
    with e2b.Sandbox.create(
        timeout=3600, metadata={"rollbox:diskMb": "32", "rollbox:memoryMb": "128"}
    ) as box:
        with pytest.raises(e2b.NotEnoughSpaceException):
            box.files.write("large", bytes(40 * 2**20), request_timeout=600)
        assert not box.files.exists("large")
        with pytest.raises(e2b.CommandExitException) as failed:
            box.commands.run("""python3 -c 'b"x" * (400 << 20)'""", timeout=0)
        assert "out of memory" in failed.value.error


async def test_a_pause_keeps_commands_and_no_call_wakes_it(gateway):
    async with await e2b.AsyncSandbox.create(timeout=3600) as box:
        cat = await box.commands.run("cat", background=True, stdin=True, timeout=0)
        watch = await box.files.watch_dir("/tmp", lambda _: None, timeout=0)
        await box.pause()
        await watch.stop()
        assert not await box.is_running()
        for call in box.commands.run, box.files.read, box.files.exists:
            with pytest.raises(e2b.SandboxException, match="paused"):
                await call("true")
        assert (await box.get_info()).state == e2b.SandboxState.PAUSED
        await box.connect()
        await cat.send_stdin("awake")
        await cat.close_stdin()
        assert (await cat.wait()).stdout == "awake"


def test_a_microvm(gateway):
    options = {"timeout": 3600, "request_timeout": 600, "metadata": {"rollbox:backend": "microvm"}}
    with e2b.Sandbox.create(**options) as box:
        watch = box.files.watch_dir("~")
        box.files.write("note", "text", metadata={"by": "me"})
        assert box.files.rename("note", "moved").metadata == {"by": "me"}
        assert box.commands.run("cat moved", timeout=0).stdout == "text"
        told = [f"{each.type.value} {each.name}" for each in watch.get_new_events()]
        assert told == ["create note", "write note", "chmod note", "rename note", "create moved"]
