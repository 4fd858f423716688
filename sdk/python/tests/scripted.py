"""A node in memory, for the rules that a real one cannot be made to show at will."""

import asyncio

from rollbox import Client
from rollbox._link import Link, NoReply
from rollbox._values import decode, encode

LOST = NoReply("timeout", "timed out")


def refusal(code, blame="caller", retryable=False, **details):
    return {
        "error": {"code": code, "blame": blame, "retryable": retryable, "message": code, "details": details}
    }


async def settle():
    """Lets every task go as far as it can without a timer."""
    for _ in range(50):
        await asyncio.sleep(0)


class ScriptedNode:
    def __init__(self):
        #: Each as (target, operation, request).
        self.requests = []
        #: The actions that were accepted, by position or key.
        self.steps = {}
        #: Gives a reply, a NoReply, or None for silence.
        self.answer = self.honestly

    def client(self, retry_for_ms=0):
        return Client(Link(self, "default", "test", retry_for_ms))

    @property
    def ran(self):
        return [action["command"] for action in self.steps.values()]

    def honestly(self, operation, request):
        if operation != "step":
            sandbox = {"name": request["name"], "id": "id", "node": "node", "attempt": 1, "status": "running"}
            return {"value": {"status": "open", "sandbox": sandbox, "resumed": False}}
        if request["action"].get("command") == "refused":
            return refusal("invalid")
        step = request.get("position") or request["key"]
        if self.steps.setdefault(step, request["action"]) != request["action"]:
            return refusal("diverged")
        return {"value": {"status": "done", "number": list(self.steps).index(step) + 1, "replayed": False}}

    def losing_replies(self, operation, request):
        self.honestly(operation, request)
        return LOST

    def request(self, subject, data, timeout_ms):
        *_, target, operation = subject.split(".")
        self.requests.append((target, operation, decode(data)))
        future = asyncio.get_running_loop().create_future()
        if (answer := self.answer(operation, decode(data))) is not None:
            future.get_loop().call_soon(
                lambda: (
                    future.done()
                    or future.set_result(answer if isinstance(answer, NoReply) else encode(answer))
                )
            )
        return future

    async def close(self):
        pass
