"""The real inspect-ai against a real node, with its mock model."""

import asyncio
import json
import sys
import zipfile

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import OutputLimitExceededError, SandboxEnvironmentSpec, sandbox
from inspect_ai.util._sandbox import self_check
from real_node import PACKAGE

import rollbox
from rollbox.adapters.inspect_ai import RollboxConfig, RollboxSandbox


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    for variable in "XDG_DATA_HOME", "XDG_CACHE_HOME", "INSPECT_LOG_DIR":
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("INSPECT_DISPLAY", "none")


@pytest.fixture(scope="module")
def unprivileged(node):
    """Some of the checks need a default user who can be refused a file."""
    with rollbox.sync.connect() as client, client.sandbox() as box:
        assert box.exec("useradd --create-home agent").ok
        return RollboxConfig(image=box.snapshot(), user="agent", cwd="/home/agent")


@pytest.fixture
def environment(unprivileged):
    environments = asyncio.run(RollboxSandbox.sample_init("checks", unprivileged, {}))
    yield environments["default"]
    asyncio.run(RollboxSandbox.sample_cleanup("checks", unprivileged, environments, False))


@pytest.mark.parametrize("check", self_check.__all__)
async def test_self_check(check, environment):
    await getattr(self_check, check)(environment)


async def test_what_the_model_causes_is_a_result_or_an_error_that_inspect_shows_it(environment):
    assert (await environment.exec(["no-such-program"])).returncode == 127
    assert "/nowhere" in (await environment.exec(["true"], cwd="/nowhere")).stderr
    assert (await environment.exec(["bash", "-c", "/etc/passwd"])).returncode == 126
    assert (await environment.exec(["bash", "-c", "kill -35 $$"])).returncode == 163
    with pytest.raises(ValueError, match="embedded null byte"):
        await environment.exec(["echo", "\0"])
    with pytest.raises(OutputLimitExceededError):
        await environment.exec(["head", "-c", "11M", "/dev/zero"])
    await environment.write_file("-a $(b)\n'", "text\r\n")
    assert await environment.read_file("-a $(b)\n'") == "text\r\n"


@scorer(metrics=[mean()])
def has_answer():
    async def score(state, target):
        return Score(value=int((await sandbox().exec(["cat", "/tmp/answer"])).stdout == target.text))

    return score


@solver
def lose_the_sandbox():
    async def solve(state, generate):
        own = sandbox().as_type(RollboxSandbox)
        await own.client.fault(own.sandbox.name, "lost")
        return state

    return solve


def evaluate(*solvers):
    outputs = [
        ModelOutput.for_tool_call("mockllm", "bash", {"command": "rev /tmp/given | tee /tmp/answer"}),
        ModelOutput.from_content("mockllm", "Done."),
    ]
    for output in outputs:
        # Without it, the mock would download a tokenizer to count tokens.
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    task = Task(
        dataset=[Sample("Reverse it.", target="cba", files={"/tmp/given": "abc"}, setup="touch /tmp/answer")],
        solver=[use_tools(bash()), *solvers],
        scorer=has_answer(),
        sandbox=SandboxEnvironmentSpec("rollbox", RollboxConfig(memory_mb=256, env={"A": "b"})),
    )
    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=outputs), fail_on_error=False)
    assert log.eval.sandbox.config.memory_mb == 256
    return log.samples[0]


def test_an_evaluation_is_scored_and_leaves_no_sandbox(sync_client):
    sample = evaluate(generate())
    assert sample.error is None
    assert [message.text for message in sample.messages if message.role == "tool"] == ["cba"]
    assert sample.scores["has_answer"].value == 1
    assert sync_client.stop(labels={"harness": "inspect"}) == 0


@pytest.mark.parametrize("before", ["the tool", "the scorer"])
def test_a_platform_fault_is_the_samples_error_and_no_score(node, before):
    solvers = [lose_the_sandbox(), generate()]
    sample = evaluate(*(solvers if before == "the tool" else reversed(solvers)))
    assert "PlatformError" in sample.error.traceback
    assert not sample.scores
    assert sum(message.role == "assistant" for message in sample.messages) == (
        1 if before == "the tool" else 2
    )


def test_inspect_finds_the_sandbox_in_the_built_package(node, tmp_path):
    build = f"import os, hatchling.build as b; os.chdir({str(PACKAGE)!r}); b.build_wheel({str(tmp_path)!r})"
    node.succeed(sys.executable, "-c", build)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = """
import json, inspect_ai, inspect_ai.dataset
sample = inspect_ai.dataset.Sample("", setup="test ! -e " + json.dumps(inspect_ai.__file__))
task = inspect_ai.Task([sample], solver=[], sandbox=("rollbox", "base"))
[log] = inspect_ai.eval(task, model="mockllm/model", display="none", log_dir="logs")
print(json.dumps([log.status, log.eval.sandbox.type]))"""
    env = {"PYTHONPATH": str(tmp_path / "site"), "XDG_DATA_HOME": str(tmp_path)}
    assert json.loads(node.succeed(sys.executable, "-c", script, env=env)) == ["success", "rollbox"]
