"""The real `sandbox-fusion` package, and verl's own reward function, on a real node."""

import base64
import importlib.util
import json
import logging
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from real_node import CHECKOUT, until

DATA = CHECKOUT.parent / "shared/data"
VERL = Path(importlib.util.find_spec("verl").origin).parent
# The packages above the reward function, with their own code left out.
WITHOUT_PYTORCH = f"""
import sys, types
for name in "verl", "verl.utils", "verl.utils.reward_score":
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [{str(VERL.parent)!r} + "/" + name.replace(".", "/")]
"""


@pytest.fixture(scope="module")
def fusion(gateway):
    """It reads its endpoint from the environment as it is imported."""
    import sandbox_fusion

    assert gateway["SANDBOX_FUSION_ENDPOINT"] == sandbox_fusion.config.SANDBOX_ENDPOINT
    return sandbox_fusion


@pytest.fixture(scope="module")
def score(gateway):
    """verl's `compute_score`, without the packages above it, which need PyTorch."""
    file = VERL / "utils/reward_score/sandbox_fusion/__init__.py"
    spec = importlib.util.spec_from_file_location("verl_reward", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def score(code, cases, timeout=10):
        completion = f"```python\n{code}\n```"
        reward, notes = module.compute_score(
            gateway["SANDBOX_FUSION_URL"], None, 1024, completion, cases, timeout=timeout
        )
        return reward, [note["status"] for note in notes]

    return score


async def test_the_package_runs_code_and_moves_files(fusion):
    request = fusion.RunCodeRequest(
        language="python",
        code="open('b', 'w').write(open('a').read() + input())",
        stdin="2",
        files={"a": base64.b64encode(b"1").decode()},
        fetch_files=["b"],
    )
    replies = [fusion.run_code(request), await fusion.run_code_async(request)]
    replies += fusion.run_concurrent(fusion.run_code, [[request]] * 4)
    assert [(reply.status, reply.files) for reply in replies] == [("Success", {"b": "MTI="})] * 6


def test_the_package_tells_every_ending_apart_in_an_image_of_our_choice(fusion, gateway, node, sync_client):
    script = f"""
        import {{ ensureToolchain, TOOLCHAIN }} from '{CHECKOUT.as_uri()}/dist/scripts/testing/toolchain.js';
        await ensureToolchain(process.env.ROLLBOX_STORE, '{node.folder}/toolchain');
        console.log(TOOLCHAIN);"""
    toolchain = node.succeed("node", "--input-type=module", "-e", script).strip()
    image = sync_client.images.define(from_="base", layers=[toolchain]).id
    endpoint = f"{gateway['SANDBOX_FUSION_ENDPOINT']}/image/{image}"
    names = {name: name for name in ("CompileFailed", "CompileTimeout", "RunFailed", "RunTimeout")}

    def ending(language, code, **limits):
        reply = fusion.run_code(fusion.RunCodeRequest(language=language, code=code, **limits), endpoint, 1)
        return fusion.summary_run_code_result(reply, fusion.SummaryMapping(**names))

    assert ending("cpp", "int main() {}") == "Success"
    assert ending("cpp", "int main() { x; }") == "CompileFailed"
    assert ending("cpp", "#include <stdexcept>\nint main() {}", compile_timeout=0.005) == "CompileTimeout"
    assert ending("nodejs", "require('fs')") == "Success"
    assert ending("perl", "print 1") == "Success"
    assert ending("perl", "die") == "RunFailed"
    assert ending("bash", "sleep 100", run_timeout=0.2) == "RunTimeout"
    with pytest.raises(Exception, match=r"501.*serves POST /run_code"):
        fusion.run_jupyter(fusion.RunJupyterRequest(cells=["1"]), max_attempts=1)


def test_the_verl_recipe_in_the_docs(node, gateway):
    docs = (CHECKOUT / "docs/gateway.md").read_text()
    program = re.search(r"```python\n(import os\nfrom verl.*?)\n```", docs, re.S)[1]
    assert node.succeed(sys.executable, "-c", WITHOUT_PYTORCH + program, env=gateway).endswith("1.0\n")
    group, section, field = re.search(r"main_ppo (\w+)\.(\w+)\.(\w+)=", docs).groups()
    settings = (VERL / f"trainer/config/{group}/{group}.yaml").read_text()
    assert re.search(rf"^{section}:\n(\s*\n|  .*\n)*?  {field}:", settings, re.M)


def test_verl_scores_each_kind_of_case(score):
    doubles = {"inputs": ["1", "2"], "outputs": ["2", "4"]}
    assert score("print(2 * int(input()))", doubles) == (1, ["success"] * 2)
    assert score("print(2)", doubles) == (0.5, ["success", "wrong_answer"])
    assert score("1 / 0", doubles) == (0, ["runtime_error"] * 2)
    assert score("while True: pass", doubles, timeout=1) == (0, ["timeout"] * 2)
    assert score("def twice(x): return 2 * x", {**doubles, "fn_name": "twice"}) == (1, ["success"] * 2)


def test_an_outage_longer_than_verl_waits_costs_an_attempt_and_no_reward(score, node, caplog):
    nats = node.nats_pid()
    caplog.set_level(logging.WARNING)
    with ThreadPoolExecutor() as pool:
        os.kill(nats, signal.SIGSTOP)
        try:
            scoring = pool.submit(score, "print(1)", {"inputs": [""], "outputs": ["1"]}, timeout=3)
            until("verl has had a 504", lambda: "(504) on attempt 1" in caplog.text or scoring.done())
        finally:
            os.kill(nats, signal.SIGCONT)
        assert scoring.result() == (1, ["success"])
    assert "(504) on attempt 1" in caplog.text


@pytest.mark.skipif(not DATA.exists(), reason=f"{DATA} is absent")
def test_128_callers_of_verl_score_humaneval_rightly_though_nats_is_killed(score, node):
    def tasks(file):
        return [json.loads(line) for line in (DATA / file).read_text().splitlines()]

    def grade(task):
        cases = {"assert_case": [task["verifyFiles"]["/task/check.py"]]}
        return score(task["files"]["/task/solution.py"], cases)

    pairs = zip(tasks("humaneval.jsonl"), tasks("humaneval-unsolved.jsonl"), strict=True)
    with ThreadPoolExecutor(128) as pool:
        scores = [pool.submit(grade, task) for pair in list(pairs) * 3 for task in pair]
        scores[100].result()
        node.kill_nats()
        assert not all(each.done() for each in scores)
    assert [each.result() for each in scores] == [(1, ["success"]), (0, ["runtime_error"])] * 164 * 3
