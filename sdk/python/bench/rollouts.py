"""Python's side of `npm run bench -- --only python`. It does what scripts/bench/python.ts does in TypeScript."""

import asyncio
import json
import sys
import time

import rollbox


async def play(box: rollbox.Sandbox, turns: int, token_count: int) -> None:
    prompt = "Begin."
    for turn in range(turns):
        sample = {
            "command": f"echo {turn}",
            "tokens": list(range(token_count)),
            "logprobs": [-0.5] * token_count,
        }
        reply = await box.remember(f"turn-{turn}", sample.copy, inputs=prompt)
        result = await box.shell(str(reply["command"]))
        if result.stdout != f"{turn}\n":
            raise RuntimeError(f"A turn gave {result}.")
        prompt += result.stdout


async def main(rollouts: int, turns: int, token_count: int) -> None:
    async with await rollbox.connect() as client:
        boxes = await asyncio.gather(*(client.sandbox() for _ in range(rollouts)))
        await asyncio.gather(*(box.shell("true") for box in boxes))
        wall, cpu = time.perf_counter(), time.process_time()
        await asyncio.gather(*(play(box, turns, token_count) for box in boxes))
        print(
            json.dumps(
                {"wallMs": 1000 * (time.perf_counter() - wall), "cpuMs": 1000 * (time.process_time() - cpu)}
            )
        )


asyncio.run(main(*map(int, sys.argv[1:])))
