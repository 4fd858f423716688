"""The GRPO example as a program. Each blow lands while the model server holds every rollout's request."""

import json
import os
import signal
import statistics
import sys
from collections import Counter
from pathlib import Path

import pytest
from model_server import ModelServer
from real_node import CHECKOUT, PACKAGE, until

EXAMPLES = PACKAGE / "examples"
TASK = json.loads((EXAMPLES / "tasks.jsonl").read_text().splitlines()[0])
FIX = "sed -i 's/(len(values) + 1)/len(values)/' /repo/mean.py"
#: Where nothing else caches bytecode, compiling would be most of each worker's time.
BYTECODE = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(CHECKOUT / ".cache/bytecode")}


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.remove()


@pytest.fixture
def arguments(model, tmp_path):
    def arguments(size, turns, **changes):
        tasks = tmp_path / "tasks.jsonl"
        tasks.write_text(json.dumps({**TASK, **changes}))
        return ["--model", model.url, "--tasks", tasks, "--group-size", str(size), "--turns", str(turns)]

    return arguments


@pytest.fixture
def launch(node, name, arguments):
    return lambda *args, **changes: node.launch(
        sys.executable, EXAMPLES / "worker.py", name, *arguments(*args, **changes), env=BYTECODE
    )


def rollouts_of(worker):
    stdout, stderr = worker.communicate(timeout=600)
    assert worker.returncode == 0, stderr
    return [json.loads(line) for line in stdout.splitlines()]


def failure_of(worker):
    stdout, stderr = worker.communicate(timeout=600)
    assert (worker.returncode, stdout) == (1, "")
    return stderr


def test_a_group_outlives_an_absent_server_sigterm_and_sigkill(model, launch, sync_client, name):
    fixes = iter([FIX, FIX])
    model.command = lambda turn: next(fixes, "true")
    model.refusals = [503, 429]
    model.hold(1)
    worker = launch(8, 3)
    assert "Waiting for the model server: ConnectError" in worker.stderr.readline()
    model.start()
    model.until_holding(8, worker)
    worker.terminate()
    assert "Paused 8 sandboxes" in worker.communicate(timeout=600)[1]
    assert worker.returncode == 143
    assert sync_client.history(f"{name}/mean/0").sandbox.status == "paused"

    model.release()
    model.hold(2)
    worker = launch(8, 3)
    model.until_holding(8, worker)
    worker.kill()
    worker.wait()
    model.release()

    rollouts = rollouts_of(launch(8, 3))
    # Only the requests that were held, whose answers nobody recorded, came again.
    assert Counter(model.turns) == {0: 8, 1: 16, 2: 16}
    model.assert_each_ran_once(rollouts, 3)
    assert Counter(rollout["reward"] for rollout in rollouts) == {1: 2, 0: 6}
    for rollout in rollouts:
        assert rollout["advantage"] == pytest.approx(3**0.5 if rollout["reward"] else -(3**-0.5))
        recorded = sync_client.history(rollout["name"]).sandbox
        assert (recorded.status, recorded.annotations["reward"]) == ("stopped", rollout["reward"])
    assert sync_client.stop(labels={"job": name}) == 0

    assert rollouts_of(launch(8, 3)) == rollouts
    assert "diverged" in failure_of(launch(8, 3, prompt="Another task under the same name."))
    assert len(model.turns) == 40


def test_a_worker_joins_the_command_that_was_running_when_the_last_one_died(model, launch, sync_client, name):
    model.command = lambda turn: "until [ -e /tmp/go ]; do sleep 0.05; done"
    model.start()
    worker = launch(1, 2)
    until("the model is asked", lambda: model.turns)
    box = sync_client.attach(f"{name}/mean/0")
    until("its command runs", lambda: box.exec("test -s /tmp/ledger").ok)
    worker.kill()
    worker.wait()

    def worker_count():
        return sum(event["type"] == "opened" for event in sync_client.history(box.name).events)

    before = worker_count()
    worker = launch(1, 2)
    until("the next worker has taken over", lambda: worker_count() > before)
    box.files.write("/tmp/go", "")
    model.assert_each_ran_once(rollouts_of(worker), 2)
    assert model.turns == [0, 1]


def test_our_faults_are_masked_and_the_models_are_scored(model, launch, sync_client, name):
    model.command = lambda turn: ["source /tmp/act # \0", None][turn]
    model.hold(0)
    model.start()
    worker = launch(5, 4)
    model.until_holding(5, worker)
    sync_client.fault(f"{name}/mean/0", "lost")
    sync_client.fault(f"{name}/mean/1", "evicted")
    acts = {2: FIX, 3: "echo 'raise SystemExit(0)' > /repo/mean.py", 4: f"{FIX}; rm /usr/bin/cat"}
    for index, act in acts.items():
        sync_client.attach(f"{name}/mean/{index}").files.write("/tmp/act", act)
    model.release()

    rollouts = rollouts_of(worker)
    scores = [(rollout["reward"], rollout["masked"]) for rollout in rollouts]
    assert scores == [(None, "lost"), (None, "evicted"), (1, None), (0, None), (0, None)]
    advantages = [rollout["advantage"] for rollout in rollouts]
    assert advantages[:2] == [None, None]
    assert statistics.mean(advantages[2:]) == pytest.approx(0)
    assert sync_client.history(f"{name}/mean/0").sandbox.annotations["masked"] == "lost"
    assert rollouts_of(launch(5, 4)) == rollouts


def test_a_request_that_the_server_refuses_is_not_waited_out_or_scored(model, launch):
    model.refusals = [404]
    model.start()
    assert "refused the request: 404" in failure_of(launch(1, 1))


def test_the_slurm_script_pauses_the_job_before_it_requeues(model, arguments, node, sync_client, tmp_path):
    """SLURM's part is played by a signal, and by a `scontrol` that prints its arguments."""
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "scontrol $*" >&2\n')
    (tmp_path / "scontrol").chmod(0o755)
    for source in EXAMPLES.glob("*.py"):
        (node.folder / source.name).symlink_to(source)
    path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    model.hold(0)
    model.start()
    script = node.launch(
        "bash",
        EXAMPLES / "requeue.sbatch",
        *arguments(1, 1),
        env={**BYTECODE, "PATH": path, "SLURM_JOB_ID": "7"},
    )
    model.until_holding(1, script)
    script.send_signal(signal.SIGUSR1)
    stderr = script.communicate(timeout=600)[1]
    assert script.returncode == 143
    assert stderr.startswith("Paused 1 ")
    assert stderr.endswith("scontrol requeue 7\n")
    assert sync_client.history("slurm-7/mean/0").sandbox.status == "paused"
