"""Harbor's own command line, on its E2B environment, with the recipe of docs/gateway.md."""

import hashlib
import json
import os
import re
import shutil
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from real_node import CHECKOUT, PACKAGE

PINS = PACKAGE / "requirements/harbor.txt"
TASK = "sdk/examples/harbor-task"
[RECIPE] = re.findall(r"```sh\n([^`]*harbor run[^`]*)```", (CHECKOUT / "docs/gateway.md").read_text())


def runs(program):
    """A version manager leaves stand-ins on the PATH that only fail."""
    return (
        shutil.which(program)
        and subprocess.run([program, "-V"], capture_output=True, check=False).returncode == 0
    )


@pytest.fixture(scope="module")
def harbor_bin():
    """TEST_HARBOR_ENV names an environment of your own, which is used as it is."""
    if given := os.environ.get("TEST_HARBOR_ENV"):
        return Path(given, "bin")
    folder = CHECKOUT / ".cache/harbor"
    stamp = folder / hashlib.sha256(PINS.read_bytes()).hexdigest()
    if stamp.exists():
        return folder / "bin"
    shutil.rmtree(folder, ignore_errors=True)
    if python := next(filter(runs, ["python3.12", "python3.13"]), None):
        subprocess.run([python, "-m", "venv", folder], check=True)
    elif shutil.which("micromamba"):
        create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.12", "pip"]
        subprocess.run(create, check=True)
    else:
        pytest.skip("Harbor needs python3.12 or python3.13, or micromamba to fetch one")
    install = ["install", "--quiet", "--no-deps", "--no-compile", "-r", PINS]
    subprocess.run([folder / "bin/python", "-m", "pip", *install], check=True)
    stamp.touch()
    return folder / "bin"


@pytest.fixture
def dead_end():
    """Variables for a proxy that forwards nothing. Nothing may ask it."""
    asked = []

    class Note(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Note) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        names = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        yield {**names, **{name.upper(): value for name, value in names.items()}}
        server.shutdown()
    assert asked == []


@pytest.fixture
def start(node, gateway, harbor_bin, dead_end, tmp_path_factory):
    """Starts the recipe with more flags, and gives a function that waits for its trials' rewards."""

    def start(*flags):
        folder = tmp_path_factory.mktemp("harbor")
        shutil.copytree(CHECKOUT / TASK, folder / TASK)
        script = f'rollbox() {{ node "{CHECKOUT}/dist/scripts/cli/main.js" "$@"; }}\n{RECIPE.strip()} "$@"'
        env = {**gateway, **dead_end, "HOME": str(folder), "PATH": f"{harbor_bin}:{os.environ['PATH']}"}
        child = node.launch("bash", "-ec", f'cd "$HOME"\n{script}', "bash", *flags, env=env)

        def rewards():
            stdout, stderr = child.communicate(timeout=600)
            sys.stdout.write(stdout + stderr)
            assert child.returncode == 0
            trials = [json.loads(path.read_text()) for path in folder.glob("jobs/*/*/result.json")]
            assert [trial["exception_info"] for trial in trials] == [None] * len(trials)
            return [trial["verifier_result"]["rewards"]["reward"] for trial in trials]

        return rewards

    return start


def test_the_oracle_is_rewarded_in_two_jobs_that_build_at_once(start, sync_client):
    jobs = [start("--force-build", "--n-attempts", "2") for _ in range(2)]
    assert [rewards() for rewards in jobs] == [[1, 1], [1, 1]]
    assert sync_client.list(statuses=["creating", "running", "paused"]) == []


def test_the_recipe_as_it_stands(start):
    assert start()() == [1]


def test_an_agent_that_does_nothing_is_not_rewarded(start):
    assert start("--agent", "nop")() == [0]
