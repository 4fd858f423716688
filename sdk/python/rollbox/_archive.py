"""Questions to the search index. They all go to one node, so that only one has to build it."""

from collections.abc import Callable
from functools import partial

from ._limits import PAGE_ROWS
from ._link import Link, Route
from ._poll import WAIT_FIRST_MS, Poll
from ._started import call_back
from ._wire import Wire, from_wire
from .errors import failure
from .rollouts import IndexProgress, Page, Row

#: A node that has not been heard for this long is not worth waiting for.
_SILENT_MS = 10_000
#: Called about once a second while the index is being built, or is far behind the journal.
IndexListener = Callable[[IndexProgress], object]


class Archive:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._route: Route | None = None

    async def page(
        self, operation: str, kind: type[Row], query: Wire, on_progress: IndexListener | None
    ) -> Page[Row]:
        """Joins pages that were cut short by time or size, so that only the last has fewer rows than the limit."""
        if on_progress is not None and not callable(on_progress):
            raise failure("invalid", "Invalid on_progress: expected a function.")
        route = self._route = self._route or await self._choose()
        poll = Poll(self._link, WAIT_FIRST_MS, WAIT_FIRST_MS)
        request = {"limit": PAGE_ROWS, **query}
        rows: list[Row] = []
        while True:
            reply = await self._link.ask(operation, request, route)
            route.target, request["asOfMs"] = reply["node"], reply["asOfMs"]
            if reply["status"] != "done":
                if on_progress:
                    await call_back(partial(on_progress, from_wire(IndexProgress, reply)))
                await poll.again()
                continue
            page = reply["page"]
            rows += [from_wire(kind, row) for row in page["rows"]]
            request["after"] = page.get("next")
            request["limit"] -= len(page["rows"])
            if request["after"] is None or request["limit"] <= 0:
                return Page(rows, request["after"])

    async def _choose(self) -> Route:
        """Every client makes the same choice."""
        status = await self._link.ask("status", {})
        heard = (info["node"] for info in status["nodes"] if info["silentMs"] < _SILENT_MS)
        return Route(next(heard, status["node"]))
