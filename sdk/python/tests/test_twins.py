"""What the TypeScript SDK has, the Python one has: a feature cannot land in one language only."""

import inspect
import json
import keyword
import re
import subprocess

import pytest
from real_node import CHECKOUT
from scripted import ScriptedNode

import rollbox
from rollbox import _limits

#: Walks the objects that a caller can reach, and lists their public members and the options on the wire.
SURVEY = """
const from = (path) => import(`${process.argv[1]}/dist/${path}.js`);
const { createClient } = await from('sdk/client/client');
const { Branch } = await from('sdk/client/branch');
const { HostedRollout } = await from('sdk/client/hosted');
const { Sandbox } = await from('sdk/client/sandbox');
const { Terminal } = await from('sdk/client/process');
const { BUILD_LIMITS } = await from('sdk/build/limits');
const { REQUESTS } = await from('actors/protocol/operations');
const { CALL_LIMITS, callIdentity, callInput, callProgram } = await from('actors/protocol/calls');
const { sandboxOptions } = await from('actors/protocol/options');
const members = {};
function visit(object) {
  const names = (members[object.constructor.name] = []);
  for (let level = object; level !== Object.prototype; level = Object.getPrototypeOf(level))
    names.push(...Object.getOwnPropertyNames(level).filter((name) => name !== 'constructor'));
  for (const inner of names.map((name) => object[name]))
    if (inner && typeof inner === 'object' && ![Object, Array].includes(inner.constructor)) visit(inner);
}
const opening = { sandbox: {} };
const box = new Sandbox({}, null, opening);
[createClient({}), box, box.process(1), new Terminal({}, 1), new Branch({}, null, opening, {})].forEach(visit);
visit(new HostedRollout({ link: { project: 'p' } }, { id: 'i' }, 1, false));
const keys = (...schemas) => schemas.flatMap(({ shape }) => Object.keys(shape)).filter((key) => key !== 'asOfMs');
const options = {
  sandbox: keys(sandboxOptions),
  call: keys(callIdentity, callInput, callProgram.omit({ inputs: true, stopOnFailure: true })),
  callBatch: keys(callIdentity, callProgram),
  ...Object.fromEntries(['rollouts', 'jobs', 'search'].map((name) => [name, keys(REQUESTS[name])])),
};
const { textBytes, entries, copiedBytes } = BUILD_LIMITS;
const limits = {
  BUILD_TEXT_BYTES: textBytes, BUILD_ENTRIES: entries, BUILD_COPIED_BYTES: copiedBytes,
  CALL_REQUEST_BYTES: CALL_LIMITS.requestBytes,
};
console.log(JSON.stringify({ members, options, limits }));
"""


def spelt(name):
    snake = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
    return f"{snake}_" if keyword.iskeyword(snake) else snake


@pytest.fixture(scope="module")
def typescript():
    return json.loads(
        subprocess.check_output(["node", "--input-type=module", "-e", SURVEY, CHECKOUT.as_uri()])
    )


async def test_every_public_member_has_its_twin(typescript):
    assert {"Client", "Images", "Sandbox", "Files", "Mouse", "Stdin"} <= typescript["members"].keys()
    link = ScriptedNode().client()._link
    opened = {
        "sandbox": dict.fromkeys(("name", "id", "attempt", "status", "node", "origin")),
        "resumed": False,
    }
    box = rollbox.Sandbox(link, opened, True)
    # Some of their members are set by their constructors.
    handles = {
        "Sandbox": box,
        "Branch": rollbox.Branch(link, opened, {}, {"differences": [], "notes": []}),
        "Process": box.process(1),
        "Terminal": rollbox.Terminal(box._steps, 1, False),
    }
    for kind, names in typescript["members"].items():
        for twin in handles.get(kind) or getattr(rollbox, kind), getattr(rollbox.sync, kind):
            assert not set(map(spelt, names)) - set(dir(twin)), twin


def test_the_options_on_the_wire_have_their_twins(typescript):
    for call, options in typescript["options"].items():
        parameters = inspect.signature(getattr(rollbox.Client, spelt(call))).parameters
        assert not set(map(spelt, options)) - set(parameters), call


def test_the_blocking_branch_takes_what_the_async_one_does():
    async_one, blocking = (inspect.signature(api.Client.branch) for api in (rollbox, rollbox.sync))
    assert list(async_one.parameters) == list(blocking.parameters)


def test_the_limits_are_equal(typescript):
    assert {name: getattr(_limits, name) for name in typescript["limits"]} == typescript["limits"]
