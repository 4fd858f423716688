"""GRPO rollouts: set a task up once, fork a group, let the model act in each child, and compare the rewards.

Kill it anywhere and run it again with the same job. No recorded turn is sampled again, and no command runs twice.
"""

import asyncio
import re
import statistics
from dataclasses import dataclass, field
from functools import partial

from policy import Policy, Sample

import rollbox

INSTRUCTIONS = "You work in a Linux shell. Reply with one ```bash block to run it, or with none when done."
COMMAND = re.compile(r"```(?:bash|sh)\n(.+?)```", re.DOTALL)


@dataclass
class Task:
    name: str
    prompt: str
    set_up: str
    #: The path of the Python program that the model has to get right.
    program: str
    #: For each input, what the program must print.
    hidden_tests: dict[str, str]
    image: str = "base"


@dataclass
class Job:
    """Its name is the start of every sandbox's name. Give each training step its own."""

    name: str
    group_size: int = 8
    turns_max: int = 8


@dataclass
class Rollout:
    name: str
    samples: list[Sample] = field(default_factory=list)
    #: What the model was shown after each sample that had a command.
    observations: list[str] = field(default_factory=list)
    #: None if the platform failed, with the error's code in `masked`. Leave it out of the batch.
    reward: float | None = None
    masked: str | None = None
    advantage: float | None = None


async def act(box: rollbox.Sandbox, policy: Policy, job: Job, task: Task, rollout: Rollout) -> bytes:
    """Gives the program as the model left it."""
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task.prompt}]
    for turn in range(job.turns_max):
        # With `inputs`, another prompt under the same name is `diverged`, and never gets a stale sample.
        sample = await box.remember(
            f"turn-{turn}", partial(policy.sample, messages), inputs=[messages, policy.sampling]
        )
        rollout.samples.append(sample)
        command = COMMAND.search(sample["text"].replace("\0", ""))
        if not command:
            break
        result = await box.shell(command[1], timeout_ms=60_000, merge_stderr=True, output_bytes_max=4096)
        ending = f"exit {result.exit_code}" if result.outcome == "exited" else result.outcome
        rollout.observations.append(f"{result.stdout}[{ending}]")
        messages.append({"role": "assistant", "content": sample["text"]})
        messages.append({"role": "user", "content": rollout.observations[-1]})
    await box.kill_processes()
    # A command, since its output and its time are bounded whatever the model has put there.
    return (await box.exec(["cat", task.program], timeout_ms=60_000)).stdout_raw


async def grade(grader: rollbox.Sandbox, task: Task, program: bytes) -> float:
    """Only the program crosses over to the grader, and the expected answers stay in this process."""
    await grader.files.write(task.program, program)
    passed = 0
    for given, expected in task.hidden_tests.items():
        result = await grader.exec(["python3", task.program], stdin=given, timeout_ms=60_000)
        passed += result.ok and result.stdout.strip() == expected
    return passed / len(task.hidden_tests)


async def roll_out(
    client: rollbox.Client, policy: Policy, job: Job, task: Task, box: rollbox.Sandbox, untouched: str
) -> Rollout:
    rollout, opened = Rollout(box.name), [box]
    try:
        program = await act(box, policy, job, task, rollout)
        grader = await client.sandbox(f"{box.name}/grader", image=untouched, labels={"job": job.name})
        opened.append(grader)
        rollout.reward = await grade(grader, task, program)
    except rollbox.WorkloadError:
        rollout.reward = 0.0  # The model wrecked its sandbox.
    except rollbox.PlatformError as error:
        rollout.masked = error.code  # Bad luck says nothing about the model.
        if error.retryable:
            return rollout  # The cluster is away or full. A later run can go on from here.
    await client.annotate(box.name, {"reward": rollout.reward, "masked": rollout.masked})
    await asyncio.gather(*(each.stop() for each in opened))
    return rollout


async def run_group(client: rollbox.Client, policy: Policy, job: Job, task: Task) -> list[Rollout]:
    """Raises a CallerError, such as `diverged`: that is a bug in the trainer, and no rollout's result."""
    name = f"{job.name}/{task.name}"
    names = [f"{name}/{index}" for index in range(job.group_size)]
    try:
        parent = await client.sandbox(name, image=task.image, labels={"job": job.name})
        set_up = await parent.exec(task.set_up, merge_stderr=True)
        if not set_up.ok:
            await parent.stop()
            raise RuntimeError(f"The set-up of {name} failed ({set_up.outcome}): {set_up.stdout}")
        untouched = await parent.snapshot()
        children = await parent.fork(job.group_size, names=names, labels={"group": name})
        await parent.stop()
    except rollbox.PlatformError as error:
        return [Rollout(child, masked=error.code) for child in names]
    group = await asyncio.gather(*(roll_out(client, policy, job, task, box, untouched) for box in children))
    add_advantages(group)
    return group


def add_advantages(group: list[Rollout]) -> None:
    """A masked rollout gets none, and does not move the others' baseline."""
    rewards = [rollout.reward for rollout in group if rollout.reward is not None]
    for rollout in group:
        if rollout.reward is not None:
            spread = statistics.pstdev(rewards) or 1
            rollout.advantage = (rollout.reward - statistics.mean(rewards)) / spread
