"""E2B's own Python clients, blocking and async, against a real node's control plane."""

import inspect
import re
import sys
import uuid
from datetime import datetime, timezone

import e2b
import pytest
from real_node import CHECKOUT, until

HOUR_S = 3600


@pytest.fixture(params=[e2b.Sandbox, e2b.AsyncSandbox])
def kind(request, gateway):
    return request.param


async def done(result):
    """Lets one test drive both clients."""
    return await result if inspect.isawaitable(result) else result


async def hours_left(box):
    return round(((await done(box.get_info())).end_at - datetime.now(timezone.utc)).total_seconds() / HOUR_S)


def ids(rows):
    return [row.sandbox_id for row in rows]


async def test_a_life(kind, sync_client):
    box = await done(kind.create(timeout=24 * HOUR_S, metadata={"a.b": ""}, envs={"GREETING": "hello"}))
    info = await done(box.get_info())
    assert (info.template_id, info.state, info.metadata) == ("base", e2b.SandboxState.RUNNING, {"a.b": ""})
    assert sync_client.attach(box.sandbox_id).exec("echo $GREETING").stdout == "hello\n"
    assert await hours_left(box) == 24
    await done(box.set_timeout(2 * HOUR_S))
    assert await hours_left(box) == 2
    [sample] = await done(box.get_metrics())
    assert 0 < sample.mem_used < sample.mem_total == 2**30

    assert [await done(box.pause()), await done(box.pause())] == [True, False]
    assert (await done(box.get_info())).state == e2b.SandboxState.PAUSED
    again = await done(kind.connect(box.sandbox_id, timeout=3 * HOUR_S))
    assert (sync_client.info(box.sandbox_id).status, await hours_left(again)) == ("running", 3)
    assert [await done(box.kill()), await done(box.kill())] == [True, False]
    with pytest.raises(e2b.SandboxNotFoundException):
        await done(box.get_info())


async def test_list(kind):
    metadata = {"the key": f"a b&c=100%é{uuid.uuid4()}"}
    boxes = [await done(kind.create(metadata=metadata)) for _ in range(3)]
    await done(boxes[0].pause())
    pages = kind.list(query=e2b.SandboxQuery(metadata=metadata), limit=2)
    assert ids(await done(pages.next_items())) == ids([boxes[2], boxes[1]])
    assert (ids(await done(pages.next_items())), pages.has_next) == (ids(boxes[:1]), False)

    for more, wanted in (
        ({"state": [e2b.SandboxState.PAUSED]}, boxes[:1]),
        ({"started_after": (await done(boxes[2].get_info())).started_at}, boxes[2:]),
        ({"template": "other"}, []),
    ):
        query = e2b.SandboxQuery(metadata=metadata, **more)
        assert ids(await done(kind.list(query=query).next_items())) == ids(wanted)


async def test_time_outs(kind, sync_client):
    doomed = await done(kind.create(timeout=1))
    box = await done(kind.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True}))
    until("one has expired", lambda: sync_client.info(doomed.sandbox_id).status == "expired")
    until("one has paused", lambda: sync_client.info(box.sandbox_id).status == "paused")
    assert (await done(box.commands.run("echo awake"))).stdout == "awake\n"


async def test_snapshots_and_forks(kind, sync_client):
    box = await done(kind.create())
    sync_client.attach(box.sandbox_id).files.write("/tmp/f", "kept")
    snapshot = await done(box.create_snapshot())
    children = await done(box.fork(count=2, timeout=2 * HOUR_S))
    for child in *children, await done(kind.create(snapshot.snapshot_id)):
        assert sync_client.attach(child.sandbox_id).files.read_text("/tmp/f") == "kept"
    assert await hours_left(children[0]) == 2
    assert await done(box.list_snapshots().next_items()) == [snapshot]
    assert [await done(kind.delete_snapshot(snapshot.snapshot_id)) for _ in range(2)] == [True, False]


async def test_the_network(kind, sync_client):
    box = await done(kind.create(network={"allow_out": ["192.0.2.7"], "deny_out": [e2b.ALL_TRAFFIC]}))
    assert (await done(box.get_info())).network["allow_out"] == ["192.0.2.7"]
    await done(box.update_network({"allow_out": ["example.test"]}))
    assert sync_client.info(box.sandbox_id).network["allow"] == ["example.test"]


async def test_an_idempotency_key(kind):
    key = str(uuid.uuid4())
    assert len({(await done(kind.create(idempotency_key=key))).sandbox_id for _ in range(2)}) == 1
    with pytest.raises(e2b.SandboxException, match="another request"):
        await done(kind.create(idempotency_key=key, timeout=5))


async def test_refusals(kind):
    with pytest.raises(e2b.AuthenticationException):
        await done(kind.create(api_key="e2b_00"))
    with pytest.raises(e2b.SandboxException, match="no-such-template"):
        await done(kind.create("no-such-template"))
    with pytest.raises(e2b.SandboxException, match="does not support volumeMounts"):
        await done(kind.create(volume_mounts={"/data": "volume"}))


def test_the_recipe_in_the_docs(node, gateway):
    program = re.search(r"```python\n(from e2b .*?)```", (CHECKOUT / "docs/gateway.md").read_text(), re.S)[1]
    assert node.succeed(sys.executable, "-c", program, env=gateway) == "42\n"
