"""Fast-forwards from pages of the journal, where a request for each step would take three round trips.

It gives only what the node would: the recorded end of a step whose id and action are the same. All else, and so
every refusal, is left to the node.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable

from ._digest import canonical
from ._link import Link, Route, now_ms
from ._wire import Wire
from .errors import RollboxError

#: Fewer recorded steps than this are not worth a page.
STEPS_MIN = 32
#: A step goes to the node at least this often, so that a worker soon learns that it has been replaced.
_TRUSTED_MS = 100


def _id_of(step: Wire) -> object:
    return step.get("key") or step.get("position")


class ReadAhead:
    def __init__(self, link: Link, sandbox: Wire) -> None:
        """`sandbox` is as it was when this worker took it over."""
        self._link = link
        self._sandbox = sandbox
        #: From the latest page, by key or position: the action and the end.
        self._recorded: dict[object, tuple[Wire, Wire]] = {}
        #: Where the next page begins. None if there is none, or while one is being read.
        self._after: int | None = 0
        self._last_number_read = 0
        self._trusted_until_ms = -math.inf

    async def answer(self, request: Wire, route: Route, ask: Callable[[], Awaitable[Wire]]) -> Wire:
        """Answers `request` from the page, or else by `ask`, which sends it along `route`."""
        known = self._recorded.pop(_id_of(request), None)
        start_ms = now_ms()
        trusted = start_ms < self._trusted_until_ms and not self._link.closed
        if known and trusted and canonical(known[0]) == canonical(request["action"]):
            return known[1]

        self._trusted_until_ms = -math.inf
        reply = await ask()
        self._trusted_until_ms = start_ms + _TRUSTED_MS
        if reply["status"] == "done" and reply["replayed"] and self._is_page_due(reply["number"]):
            await self._read(route.target)
        return reply

    def _is_page_due(self, number: int) -> bool:
        left: int = self._sandbox["stepCount"] - number
        return self._after is not None and number > self._last_number_read and left >= STEPS_MIN

    async def _read(self, target: str) -> None:
        sandbox = self._sandbox
        request = {"name": sandbox["name"], "attempt": sandbox["attempt"], "after": self._after}
        self._after = None
        # The step at hand has its answer. Later ones go to the node, which says what is wrong.
        with contextlib.suppress(RollboxError):
            page = await self._link.ask("history", request, Route(target))
            if page["sandbox"]["id"] == sandbox["id"]:
                self._keep(page)

    def _keep(self, page: Wire) -> None:
        self._recorded.clear()
        begun: dict[int, Wire] = {}
        for event in (event for entry in page["entries"] for event in entry["events"]):
            if event["type"] == "step-accepted" and event["number"] <= self._sandbox["stepCount"]:
                begun[event["number"]] = event
                self._last_number_read = event["number"]
            elif event["type"] == "step-finished" and (accepted := begun.get(event["number"])):
                part = "error" if event.get("error") else "result"
                end = {"status": "done", "number": event["number"], "replayed": True, part: event[part]}
                self._recorded[_id_of(accepted)] = (accepted["action"], end)
        self._after = page["next"]
