"""The agent loop of hosted.ts. It runs in a sandbox, where it reaches Rollbox and the model server alone."""

from rollbox import WorkloadError
from rollbox.hosted import post

TURNS_MAX = 8
RULES = "Reply with one shell command and nothing else. Reply DONE when you have finished."


def main(client, task):
    """`client` acts in this rollout's own project. What this returns is the rollout's result."""
    box = client.sandbox("work")
    box.files.write("/task/f.py", task["source"])
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": task["prompt"]}]

    def sample():
        # This waits for as long as the model server is away.
        request = {"model": task["model"], "messages": messages}
        return post(f"{task['url']}/chat/completions", request)["choices"][0]["message"]["content"] or ""

    try:
        for turn in range(TURNS_MAX):
            # Recorded, so that the trainer finds each sample in the trajectory.
            command = box.remember(f"turn-{turn}", sample, inputs=messages)
            if command.strip() == "DONE":
                break
            output = box.shell(command, timeout_ms=60_000, merge_stderr=True).stdout
            messages += [{"role": "assistant", "content": command}, {"role": "user", "content": output}]
        work = box.files.read("/task/f.py")
    except WorkloadError:
        # The model wrecked its sandbox. A PlatformError goes on to the trainer, which masks the rollout.
        return {"reward": 0}

    # Graded where the model could replace nothing.
    verdict = client.call(language="python", code=f"from f import f\n{task['check']}", files={"f.py": work})
    reward = int(verdict.ok)
    client.annotate(box.name, {"reward": reward})
    return {"reward": reward}
