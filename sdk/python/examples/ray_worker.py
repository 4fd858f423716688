"""worker.py, with its groups spread over Ray actors. It takes the same arguments.

Ray restarts an actor that dies and calls it again. The group's names are the same, so it goes on where it was.
"""

import asyncio
import sys
from itertools import cycle
from typing import Any

import ray
from grpo import Job, Rollout, Task, run_group
from policy import Policy
from worker import read_arguments, run_or_pause

import rollbox

ACTORS_MAX = 4


class RolloutActor:
    def __init__(self, model: dict[str, Any]) -> None:
        self.policy = Policy(**model)
        self.connecting: asyncio.Future[rollbox.Client] | None = None

    async def client(self) -> rollbox.Client:
        self.connecting = self.connecting or asyncio.ensure_future(rollbox.connect())
        return await self.connecting

    async def run_group(self, job: Job, task: Task) -> list[Rollout]:
        return await run_group(await self.client(), self.policy, job, task)

    async def close(self) -> None:
        await (await self.client()).close()


async def run_groups(job: Job, tasks: list[Task], model: dict[str, Any]) -> list[list[Rollout]]:
    restarting = ray.remote(RolloutActor).options(max_restarts=-1, max_task_retries=-1)
    actors: list[Any] = [restarting.remote(model) for _ in tasks[:ACTORS_MAX]]
    calls = [actor.run_group.remote(job, task) for actor, task in zip(cycle(actors), tasks)]
    try:
        return list(await asyncio.gather(*calls))
    finally:
        await asyncio.gather(*(actor.close.remote() for actor in actors))


if __name__ == "__main__":
    job, tasks, model = read_arguments()
    # Joins the cluster in RAY_ADDRESS, or starts one on this machine.
    ray.init(include_dashboard=False, log_to_driver=False)
    sys.exit(asyncio.run(run_or_pause(job, run_groups(job, tasks, model))))
