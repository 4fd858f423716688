"""The GRPO example on real Ray. Ray listens on every address, so all of it runs in a network namespace."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from model_server import ModelServer
from real_node import CHECKOUT, PACKAGE, RealNode, until

CLONE_NEWNET = 0x40000000


@pytest.fixture
def only_loopback():
    """For this thread, and the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


@pytest.fixture
def node(only_loopback):
    # So that a run which is stopped still takes Ray and its node down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    real = RealNode()
    try:
        real.up()
        yield real
    finally:
        real.remove()


@pytest.fixture
def model(only_loopback):
    server = ModelServer()
    server.start()
    yield server
    server.remove()


class RayRuns:
    def __init__(self, node, model, folder):
        self.node, self.model, self.folder = node, model, folder
        self.seen = set()
        # Without this file Ray asks the clouds' metadata servers where it is, even with its statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    def launch(self):
        env = {
            "HOME": self.folder,
            # Each of Ray's processes would otherwise compile all of it.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(CHECKOUT / ".cache/bytecode"),
            "RAY_TMPDIR": self.folder,
            "RAY_ADDRESS": "local",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this keeps Ray's own address on loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(128 * 1024**2),
            "RAY_raylet_start_wait_time_s": "300",
        }
        tasks = Path(self.folder, "tasks.jsonl")
        tasks.write_text((PACKAGE / "examples/tasks.jsonl").read_text().splitlines()[0])
        arguments = ["job", "--model", self.model.url, "--tasks", tasks, "--turns", "3"]
        driver = self.node.launch(sys.executable, PACKAGE / "examples/ray_worker.py", *arguments, env=env)
        self.seen.add(psutil.Process(driver.pid))
        return driver

    def living(self):
        """The drivers and all that they have started. Once a process has been seen, it counts as an orphan too."""
        living = set()
        for process in self.seen:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living |= {process, *process.children(recursive=True)}
        self.seen |= living
        return living

    def kill(self, title):
        killed = 0
        for process in self.living():
            with suppress(psutil.NoSuchProcess):
                if process.name().startswith(title):
                    process.kill()
                    killed += 1
        return killed


@pytest.fixture
def ray(node, model):
    # Short, because Ray puts its sockets there.
    with tempfile.TemporaryDirectory() as folder:
        runs = RayRuns(node, model, folder)
        yield runs
        runs.kill("")


def test_a_group_outlives_a_killed_actor_and_a_terminated_driver(ray, model):
    model.hold(1)
    driver = ray.launch()
    model.until_holding(8, driver)
    model.hold(2)
    assert ray.kill("ray::Rollout") == 1
    model.until_holding(8, driver)
    assert ray.living()
    driver.terminate()
    assert "Paused 8 sandboxes" in driver.communicate(timeout=600)[1]
    assert driver.returncode == 143
    until("Ray has ended", lambda: not ray.living())

    driver = ray.launch()
    model.until_holding(16, driver)
    assert ray.living()
    model.release()
    stdout, stderr = driver.communicate(timeout=600)
    assert driver.returncode == 0, stderr
    rollouts = [json.loads(line) for line in stdout.splitlines()]
    assert len(rollouts) == 8
    assert Counter(model.turns) == {0: 8, 1: 16, 2: 16}
    model.assert_each_ran_once(rollouts, 3)
    until("Ray has ended", lambda: not ray.living())
