"""Opening a sandbox: one token for the whole effort, so a lost reply makes no second one and fences nobody."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from ._digest import digest_of
from ._link import Link, Route, random_id
from ._poll import Poll
from ._started import in_background
from ._wire import Wire
from .errors import RollboxError

_OPEN_WAIT_MS = 2000
#: Past this, the oldest is forgotten, and a repeat of that call opens as a new worker would.
_UNFINISHED_MAX = 100_000


async def until_open(
    link: Link, request: Wire, before_takeover: Callable[[], Awaitable[object]] | None = None
) -> Wire:
    """Gives the reply, with the `token`. `before_takeover` may raise, and then the present worker keeps it."""
    request = {**request, "caller": link.caller, "waitMs": _OPEN_WAIT_MS, "seen": ""}
    route = Route()
    poll = Poll(link, _OPEN_WAIT_MS, _OPEN_WAIT_MS)
    while True:
        reply = await link.ask("open", request, route)
        if reply["status"] == "open":
            return {**reply, "token": request["token"]}
        if reply.get("progress"):
            link.note_progress(reply["progress"])
        if reply.get("seen") and before_takeover:
            await before_takeover()
        if reply["node"] == route.target:
            await poll.again()
        route.target = reply["node"]
        if reply.get("seen") is not None:
            request["seen"] = reply["seen"]


async def open_unnamed(link: Link, request: Wire) -> Wire:
    """Nobody will learn the name of one that is abandoned, so it is seen through and stopped."""
    request = {**request, "name": f"sandbox-{random_id()}", "token": random_id()}
    opening = in_background(until_open(link, request))

    async def stop() -> None:
        sandbox = (await opening)["sandbox"]
        attempt = {"name": sandbox["name"], "id": sandbox["id"], "token": request["token"]}
        await link.ask("stop", {**attempt, "caller": link.caller})

    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError:
        # If that fails too, the idle time-out ends it.
        in_background(stop())
        raise


class Opener:
    def __init__(self, link: Link) -> None:
        self._link = link
        #: By name: calls that ended without a handle, though their request may have landed or may yet.
        self._unfinished: dict[str, tuple[str, str]] = {}

    async def open(self, request: Wire) -> Wire:
        name = request.get("name")
        if name is None:
            return await open_unnamed(self._link, request)

        def digest() -> str:
            """A node takes a known token for a repeat, so another request, or process, needs a new one."""
            return digest_of([request.get("ifExists", "resume"), request.get("options"), os.getpid()])

        earlier = self._unfinished.pop(str(name), None)
        token = earlier[0] if earlier and earlier[1] == digest() else random_id()
        try:
            return await until_open(self._link, {**request, "token": token})
        except (asyncio.CancelledError, RollboxError) as error:
            if not isinstance(error, RollboxError) or error.retryable:
                if len(self._unfinished) >= _UNFINISHED_MAX:
                    del self._unfinished[next(iter(self._unfinished))]
                self._unfinished[str(name)] = token, digest()
            raise


async def ask_until_settled(link: Link, operation: str, request: Wire) -> Wire:
    """Pauses or wakes one sandbox, and gives it once its node has done so. The node holds each request a while."""
    route = Route()
    while True:
        reply = await link.ask(operation, request, route)
        if reply["settled"]:
            sandbox: Wire = reply["sandbox"]
            return sandbox
