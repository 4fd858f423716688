"""One real node for each run of pytest. A test that is `async def` runs in an event loop of its own."""

import asyncio
import inspect
import json
import os
import signal
import uuid

import pytest
from real_node import RealNode

import rollbox

TEST_TIMEOUT_S = 600


@pytest.fixture(scope="session")
def node():
    """While it lives, `rollbox.connect()` finds it."""
    # So that a run which is stopped still takes its node down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    real = RealNode()
    try:
        real.up()
        with pytest.MonkeyPatch.context() as patch:
            for variable in [variable for variable in os.environ if variable.startswith("ROLLBOX_")]:
                patch.delenv(variable)
            patch.setenv("ROLLBOX_HOME", str(real.home))
            patch.setenv("ROLLBOX_STORE", real.env["ROLLBOX_STORE"])
            yield real
    finally:
        real.remove()


@pytest.fixture(scope="session")
def gateway(node):
    """What `rollbox env` prints. While it lives, E2B's and SandboxFusion's variables name this node."""
    variables = json.loads(node.cli("env", "--json"))
    with pytest.MonkeyPatch.context() as patch:
        for variable in [variable for variable in os.environ if variable.startswith("E2B_")]:
            patch.delenv(variable)
        for variable, value in variables.items():
            if not variable.startswith("ROLLBOX_"):
                patch.setenv(variable, value)
        yield variables


@pytest.fixture
def sync_client(node):
    with rollbox.sync.connect() as connected:
        yield connected


@pytest.fixture
def client(sync_client):
    """An async client. It connects on the test's own loop at its first use."""
    return sync_client._inner


@pytest.fixture
def name():
    """A sandbox name that no other test has."""
    return f"test/{uuid.uuid4().hex}"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), TEST_TIMEOUT_S))
    return True
