"""The real mini-swe-agent against a real node, with its scripted model."""

import gc
import json
import os
import tempfile

import pytest
import yaml

import rollbox

# These are read on import. Without the first two, litellm would fetch its tables.
SETTINGS = tempfile.TemporaryDirectory()
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    HF_HUB_OFFLINE="1",
    MSWEA_GLOBAL_CONFIG_DIR=SETTINGS.name,
    MSWEA_SILENT_STARTUP="1",
)

from minisweagent import package_dir  # noqa: E402
from minisweagent.agents.default import DefaultAgent  # noqa: E402
from minisweagent.environments import get_environment  # noqa: E402
from minisweagent.models.test_models import DeterministicModel, make_output  # noqa: E402

CONFIG = yaml.safe_load((package_dir / "config/mini.yaml").read_text())
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def environment(**options):
    named = "rollbox.adapters.mini_swe_agent.RollboxEnvironment"
    return get_environment({**CONFIG["environment"], "environment_class": named, **options})


def agent(env, *commands):
    outputs = [make_output("", [{"command": command}], cost=0) for command in commands]
    return DefaultAgent(DeterministicModel(outputs=outputs), env, **CONFIG["agent"])


def test_an_agent_works_and_submits(sync_client, name, monkeypatch):
    monkeypatch.setenv("TASK_KEY", "open-sesame")
    env = environment(name=name, cwd="/tmp", forward_env=["TASK_KEY"])
    run = agent(
        env,
        "echo $PAGER ${#TASK_KEY} $PWD > note; echo oops >&2; exit 3",
        f"{SUBMIT}; false",
        f"{SUBMIT}; cat note",
    )
    assert run.run("Leave a note.") == {"exit_status": "Submitted", "submission": "cat 11 /tmp\n"}
    assert env.execute({"command": "uname -srvm"})["output"] in run.messages[1]["content"]
    assert run.messages[3]["content"] == "<returncode>3</returncode>\n<output>\noops\n</output>"
    assert "open-sesame" not in json.dumps(run.serialize()) + repr(sync_client.history(name))
    with pytest.raises(rollbox.CallerError, match="exists"):
        environment(name=name)
    env.cleanup()
    assert sync_client.history(name).sandbox.status == "stopped"


def test_what_the_agent_causes_is_shown_to_it(node):
    env = environment(output_bytes_max=1024)
    for command, options, expected in [
        ("sleep 600", {"timeout": 0.2}, "timed out"),
        ("true", {"cwd": "/nowhere"}, "/nowhere"),
        ("echo \0", {}, "NUL"),
        ("#" * 1_000_000, {}, "shorter"),
        (f"{SUBMIT}; seq 1000", {}, "dropped"),
    ]:
        assert expected in env.execute({"command": command}, **options)["exception_info"]
    assert env.execute({"command": "kill -TERM $$"})["returncode"] == 143
    env.cleanup()


def test_a_platform_fault_ends_the_run_and_is_no_observation(sync_client, name):
    run = agent(environment(name=name), "true", SUBMIT)
    sync_client.fault(name, "lost")
    with pytest.raises(rollbox.PlatformError):
        run.run("Anything.")
    assert [message["role"] for message in run.messages] == ["system", "user", "assistant", "exit"]
    assert run.serialize()["info"]["exit_status"] == "PlatformError"
    run.env.cleanup()


def test_an_environment_that_is_dropped_stops_its_sandbox(sync_client, name):
    environment(name=name)
    gc.collect()
    assert sync_client.history(name).sandbox.status == "stopped"


def test_a_wrong_setting_is_refused_at_the_start(sync_client, name):
    with pytest.raises(ValueError, match="run_args"):
        environment(run_args=["--rm"])
    with pytest.raises(rollbox.RollboxError, match="/nowhere"):
        environment(name=name, cwd="/nowhere")
    assert sync_client.history(name).sandbox.status == "stopped"
