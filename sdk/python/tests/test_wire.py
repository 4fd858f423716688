"""What needs no node: the shared vectors, plain values, and the rules of order and retry."""

import asyncio
import enum
import hashlib
import inspect
import json
import operator
import pickle
import random
import re

import numpy
import pytest
from real_node import CHECKOUT
from scripted import LOST, ScriptedNode, refusal, settle

import rollbox
from rollbox import CallerError, PlatformError, _limits
from rollbox._digest import digest_of
from rollbox._output import StreamReader
from rollbox._values import decode_value, encode, plain


def revive(value):
    if "$bytes" in value:
        return bytes.fromhex(value["$bytes"])
    return float(value["$number"]) if "$number" in value else value


VECTORS = json.loads((CHECKOUT / "sdk/testing/wire-vectors.json").read_bytes(), object_hook=revive)


def snake(name):
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def test_limits():
    assert {name: getattr(_limits, snake(name).upper()) for name in VECTORS["limits"]} == VECTORS["limits"]


def test_digests():
    for vector in VECTORS["digests"]:
        expected = hashlib.sha256(vector["canonical"].encode()).hexdigest()
        assert digest_of(plain(vector["value"], "value")) == expected, vector


def test_remembered_values():
    for vector in VECTORS["values"]:
        assert encode(plain(vector["value"], "value")).hex() == vector["python"]
        assert decode_value(bytes.fromhex(vector["typescript"])) == vector["value"]
    assert repr(decode_value(encode([2.0**40, 2.0, 1e300]))) == "[1099511627776, 2.0, 1e+300]"


async def test_the_actions_of_steps():
    node = ScriptedNode()
    box = await node.client().sandbox()
    box.process = box.process(7)
    node.answer = lambda *_: refusal("stopped")
    for vector in VECTORS["steps"]:
        options = {snake(name): value for name, value in vector["options"].items()}
        with pytest.raises(CallerError, match="stopped"):
            await operator.attrgetter(snake(vector["call"]))(box)(*vector["args"], **options)
        assert node.requests[-1][2]["action"] == vector["action"]


def test_pythons_own_types_become_plain():
    role = enum.Enum("Role", {"USER": "user"}, type=str).USER
    numbers = (
        numpy.int64(1),
        numpy.float32(0.5),
        numpy.float64(2),
        numpy.bool_(True),
        numpy.eye(2, dtype=int),
    )
    assert repr(plain({role: (*numbers, bytearray(b"a"))}, "value")) == repr(
        {"user": [1, 0.5, 2.0, True, [[1, 0], [0, 1]], b"a"]}
    )


def test_what_another_language_would_change_is_refused():
    loop = []
    loop.append(loop)
    for value, problem in [
        ({"seeds": [1, 2**53]}, "at 'seeds.1': an integer beyond"),
        (numpy.uint64(2**63), "an integer beyond"),
        ({1: 2}, "the key 1"),
        ({"__proto__": 2}, "__proto__"),
        ([{1}], "a set cannot"),
        ("\ud800", "not valid Unicode"),
        (loop, "nests deeper than 64"),
    ]:
        with pytest.raises(CallerError, match=problem):
            plain(value, "value")


def test_output_splits_no_character_and_joins_none_across_a_gap():
    reader = StreamReader("stdout", 0)
    pieces = [(0, b"a\xc3"), (1, b"\xc3\xa9\xc3"), (9, b"\xa9b")]
    texts = [reader.take({"offset": offset, "data": data}, False).text for offset, data in pieces]
    assert texts == ["a", "é", "\ufffd\ufffdb"]


def test_errors_pickle():
    error = pickle.loads(pickle.dumps(PlatformError("Gone.", "lost", False, {"a": 1})))
    assert (type(error), str(error), error.code, error.details) == (PlatformError, "Gone.", "lost", {"a": 1})


def test_every_call_has_a_blocking_twin():
    for name in rollbox.sync.__all__:
        if inspect.isclass(twin := getattr(rollbox.sync, name)):
            missing = {call for call in dir(getattr(rollbox, name)) if call[0] != "_"} - set(dir(twin))
            assert not missing, name


async def opened(retry_for_ms=0):
    node = ScriptedNode()
    return node, await node.client(retry_for_ms).sandbox("box")


async def codes(*calls):
    return [getattr(end, "code", None) for end in await asyncio.gather(*calls, return_exceptions=True)]


async def test_positions_follow_the_calls_and_not_the_awaits():
    node, box = await opened()
    env = {"A": "1"}
    calls = [box.spawn("a", env=env), box.spawn("refused"), box.spawn("k", key="k"), box.spawn("b")]
    env["A"] = "2"
    assert await codes(*reversed(calls)) == [None, None, "invalid", None]
    assert (node.steps[1]["env"], node.steps[2]["command"]) == ({"A": "1"}, "b")


async def test_the_same_call_again_is_a_retry():
    node, box = await opened()
    node.answer = node.losing_replies
    assert await codes(box.spawn("a"), box.spawn("b")) == ["unavailable"] * 2
    assert node.ran == ["a"], "the call behind it failed with it"
    node.answer = node.honestly
    assert await codes(box.spawn("a"), box.spawn("b"), box.spawn("a")) == [None] * 3
    assert node.ran == ["a", "b", "a"]


async def test_another_call_first_settles_the_step_in_doubt():
    node, box = await opened()
    node.answer = lambda *_: LOST
    assert await codes(box.spawn("a")) == ["unavailable"]
    node.answer = node.honestly
    await box.spawn("b")
    await box.spawn("a")
    assert node.ran == ["a", "b", "a"]


async def test_a_step_that_was_only_ever_refused_is_not_in_doubt():
    node, box = await opened()
    node.answer = lambda *_: refusal("overloaded", "platform", True)
    assert await codes(box.spawn("a")) == ["overloaded"]
    node.answer = node.honestly
    await box.spawn("b")
    assert node.ran == ["b"]


async def test_a_retry_joins_a_step_whose_wait_gave_up():
    node, box = await opened()
    running = {"value": {"status": "running", "number": 1, "replayed": False}}
    node.answer = lambda operation, _: running if operation == "step" else LOST
    assert await codes(box.files.remove("a")) == ["unavailable"]
    node.answer = node.honestly
    await box.files.remove("a")
    await box.files.remove("a")
    assert [request["position"] for _, operation, request in node.requests if operation == "step"] == [
        1,
        1,
        2,
    ]


async def test_a_cancelled_step_keeps_its_position_only_if_it_was_sent():
    node, box = await opened()
    node.answer = lambda *_: None
    sent = asyncio.create_task(box.exec("sent"))
    await settle()
    node.answer = node.honestly
    sent.cancel()
    asyncio.create_task(box.exec("unsent")).cancel()
    await box.spawn("next")
    assert node.ran == ["sent", "next"]


def test_a_step_that_its_event_loop_left_is_settled_on_the_next():
    node, box = asyncio.run(opened())
    node.answer = lambda *_: None

    async def spawn_briefly(command):
        call = asyncio.create_task(box.spawn(command))
        await settle()
        return call.done()

    assert not asyncio.run(spawn_briefly("a"))
    node.answer = node.honestly
    assert asyncio.run(spawn_briefly("b"))
    assert node.ran == ["a", "b"]


async def test_requests_follow_a_move_and_leave_a_silent_node():
    node, box = await opened(float("inf"))
    script = [refusal("moved", "platform", True, node="other"), LOST, {"nonsense": 1}]
    node.answer = lambda *asked: script.pop(0) if script else node.honestly(*asked)
    state = random.getstate()
    await box.spawn("a")
    assert [target for target, _, _ in node.requests[1:]] == ["node", "other", "any", "any"]
    assert box.node == "other"
    assert random.getstate() == state, "a retry draws nothing from the trainer's generator"


async def test_opening_again_stays_the_same_worker_unless_it_asks_for_something_else():
    node = ScriptedNode()
    client = node.client()
    node.answer = lambda *_: LOST
    for cpus in 1, 1.0, 2:
        assert await codes(client.sandbox("box", cpus=cpus)) == ["unavailable"]
    first, second, third = (request["token"] for _, _, request in node.requests)
    assert first == second != third


async def test_an_unnamed_sandbox_that_nobody_waits_for_is_stopped():
    node = ScriptedNode()
    opening = asyncio.create_task(node.client().sandbox())
    await asyncio.sleep(0)
    opening.cancel()
    await settle()
    assert [operation for _, operation, _ in node.requests] == ["open", "stop"]


async def test_closing_ends_every_call():
    node = ScriptedNode()
    client = node.client(float("inf"))
    box = await client.sandbox()
    node.answer = lambda *_: None
    calls = codes(box.exec("a"), box.exec("b"), box.exec("c", key="c"))
    await settle()
    await client.close()
    assert await calls == ["closed"] * 3
