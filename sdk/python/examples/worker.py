"""Runs a GRPO group for each task, and prints each rollout as a line of JSON. SIGTERM pauses the job.

python worker.py JOB --model http://localhost:8000/v1
"""

import argparse
import asyncio
import json
import signal
import sys
from collections.abc import Awaitable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from grpo import Job, Rollout, Task, run_group
from policy import Policy

import rollbox


def read_arguments() -> tuple[Job, list[Task], dict[str, Any]]:
    """The last is the arguments of `Policy`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", help="the same job again goes on where it was")
    parser.add_argument("--model", required=True, metavar="URL", help="an OpenAI-compatible server")
    parser.add_argument("--model-name")
    parser.add_argument("--tasks", type=Path, default=Path(__file__).with_name("tasks.jsonl"))
    parser.add_argument("--group-size", type=int, default=Job.group_size)
    parser.add_argument("--turns", type=int, default=Job.turns_max)
    parser.add_argument("--max-tokens", type=int, default=1024)
    given = parser.parse_args()
    tasks = [Task(**json.loads(line)) for line in given.tasks.read_text().split("\n") if line.strip()]
    if len({task.name for task in tasks}) < len(tasks):
        parser.error(f"two tasks in {given.tasks} have the same name")
    model = {"url": given.model, "model": given.model_name, "max_tokens": given.max_tokens, "temperature": 1}
    return Job(given.job, given.group_size, given.turns), tasks, model


async def run_or_pause(job: Job, work: Awaitable[list[list[Rollout]]]) -> int:
    """Gives the exit code. When cancelled, `work` must close its clients: one more step would wake a sandbox."""
    running = asyncio.ensure_future(work)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
    await asyncio.wait([running])
    if running.cancelled():
        async with await rollbox.connect() as client:
            paused = await client.pause(labels={"job": job.name})
        print(f"Paused {paused} sandboxes. The same job again goes on from here.", file=sys.stderr)
        return 128 + signal.SIGTERM
    for group in running.result():
        for rollout in group:
            print(json.dumps(asdict(rollout)))
    return 0


async def run_groups(job: Job, tasks: list[Task], policy: Policy) -> list[list[Rollout]]:
    async with await rollbox.connect() as client:
        return await asyncio.gather(*(run_group(client, policy, job, task) for task in tasks))


if __name__ == "__main__":
    job, tasks, model = read_arguments()
    sys.exit(asyncio.run(run_or_pause(job, run_groups(job, tasks, Policy(**model)))))
