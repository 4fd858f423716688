"""One request, sent again and again until a node answers it. All of a client's handles share one Link."""

import asyncio
import contextlib
import os
import secrets
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import SystemRandom
from typing import Literal, NamedTuple, Protocol

from ._limits import REQUEST_BYTES
from ._values import decode, encode
from ._wire import ANY_NODE, ID_PATTERN, Wire
from .errors import RollboxError, error_from, failure

_BACKOFF_FIRST_MS = 20
_BACKOFF_MAX_MS = 1000
#: Added to a long poll's own wait.
_REPLY_SLACK_MS = 3000
#: For other requests. It grows with each time-out, so that slow work still gets its answer.
_TIMEOUT_FIRST_MS = 6000
_TIMEOUT_MAX_MS = 30_000
#: A node that keeps saying `unavailable` may have been fenced without knowing it. The others can tell.
_REFUSALS_BEFORE_ASKING_AROUND = 3
_TOLD_MAX = 1000

#: Not the `random` module's own generator: trainers seed that, and a retry must not shift their draws.
jitter = SystemRandom()


class NoReply(NamedTuple):
    reason: Literal["timeout", "no-responders", "denied", "disconnected", "resend"]
    message: str = ""


Answer = bytes | NoReply


class Transport(Protocol):
    def request(self, subject: str, data: bytes, timeout_ms: float) -> asyncio.Future[Answer]:
        """The Link may settle or cancel the future first."""

    async def close(self) -> None: ...


@dataclass(slots=True)
class Route:
    """Where requests go. The Link updates it as it learns."""

    target: str = ANY_NODE
    #: The last owner that a node named.
    node: str = ANY_NODE


class Copies:
    """The copies of one step's request."""

    #: One of them may have been accepted unheard.
    in_doubt = False
    in_flight: asyncio.Future[Answer] | None = None

    def resend(self) -> None:
        """Stops waiting for the copy in flight, and sends the request again as it is now."""
        if self.in_flight and not self.in_flight.done():
            self.in_doubt = True
            self.in_flight.set_result(NoReply("resend"))


def random_id() -> str:
    return secrets.token_hex(12)


def now_ms() -> float:
    return time.monotonic() * 1000


def backoff_ms(setbacks: int) -> float:
    return min(_BACKOFF_FIRST_MS << min(setbacks, 16), _BACKOFF_MAX_MS) * (1 + jitter.random()) / 2


def _end_wait(future: asyncio.Future[Answer]) -> None:
    if not future.done():
        future.set_result(NoReply("disconnected"))


def parse_reply(data: bytes) -> Wire | RollboxError:
    # What is neither a value nor an error is reported below.
    with contextlib.suppress(Exception):
        reply = decode(data)
        if reply.get("error") and isinstance(reply["error"]["code"], str):
            return error_from(reply["error"])
        if isinstance(value := reply["value"], dict):
            return value
    return failure("unavailable", "A reply could not be read. Is something else on these subjects?")


class Link:
    def __init__(
        self,
        transport: Transport,
        project: str,
        caller: str | None,
        retry_for_ms: float,
        on_progress: Callable[[str], object] | None = None,
    ) -> None:
        self.transport = transport
        self.project = project
        self.retry_for_ms = retry_for_ms
        self.closed = False
        self._caller = caller
        self._host = socket.gethostname()[:200]
        self._on_progress = on_progress or (lambda message: print(f"rollbox: {message}", file=sys.stderr))
        self._told: set[str] = set()
        #: Each request and pause that is under way.
        self._pending: set[asyncio.Future[Answer]] = set()
        self._releases: dict[Callable[[], Awaitable[None]], asyncio.AbstractEventLoop] = {}

    @property
    def caller(self) -> str:
        return f"{self._host}:{os.getpid()}" if self._caller is None else self._caller

    def beside(self, project: str) -> "Link":
        """Another link with the same credential, for the caller to close."""
        raise failure("unsupported", "This client has no connection of its own. Use connect().")

    def note_progress(self, message: str) -> None:
        """Passes each message on once, however many sandboxes wait."""
        if message in self._told:
            return
        if len(self._told) >= _TOLD_MAX:
            self._told.clear()
        self._told.add(message)
        self._on_progress(message)

    def before_close(self, release: Callable[[], Awaitable[None]]) -> Callable[[], None]:
        """Has `release` run on this event loop when the link closes. Returns a function that takes it back."""
        self._releases[release] = asyncio.get_running_loop()

        def forget() -> None:
            self._releases.pop(release, None)

        return forget

    async def close(self) -> None:
        here = asyncio.get_running_loop()
        releases = list(self._releases.items())
        for release, loop in releases:
            if loop is not here and not loop.is_closed():
                loop.call_soon_threadsafe(lambda start: asyncio.ensure_future(start()), release)
        if own := [release() for release, loop in releases if loop is here]:
            await asyncio.gather(*own)
        self.closed = True
        for future in list(self._pending):
            with contextlib.suppress(RuntimeError):  # Its loop has closed, so nobody waits for it.
                future.get_loop().call_soon_threadsafe(_end_wait, future)
        await self.transport.close()

    async def all_rows(self, operation: str, request: Wire, field: str) -> list[Wire]:
        """What every page of a list holds under `field`."""
        rows: list[Wire] = []
        while True:
            page = await self.ask(operation, request)
            rows += page[field]
            if page.get("next") is None:
                return rows
            request = {**request, "after": page["next"]}

    async def ask(
        self,
        operation: str,
        request: Wire,
        route: Route | None = None,
        *,
        pinned: bool = False,
        patient: bool = False,
        copies: Copies | None = None,
    ) -> Wire:
        """`request` must be plain. `pinned`: no other node will do. `patient`: waits out `overloaded` too."""
        route = route or Route()
        start_ms = now_ms()
        timeout_ms = _TIMEOUT_FIRST_MS
        setbacks = 0
        redirected = False
        while True:
            target = route.target
            wait_ms = request.get("waitMs")
            limit_ms = timeout_ms if wait_ms is None else wait_ms + _REPLY_SLACK_MS
            in_flight = self._send(target, operation, request, limit_ms)
            if copies:
                copies.in_flight = in_flight
            answer = await self._unless_closed(in_flight)

            if not isinstance(answer, NoReply):
                error = parse_reply(answer)
                if isinstance(error, dict):
                    return error
            elif answer.reason == "resend":
                continue
            elif answer.reason == "denied":
                raise failure(
                    "denied",
                    f'This credential may not send "{operation}" in project "{self.project}" '
                    f"({answer.message}). Check project, or ask the operator.",
                )
            else:
                if answer.reason == "timeout":
                    timeout_ms = min(2 * timeout_ms, _TIMEOUT_MAX_MS)
                if not pinned and route.target == target:
                    route.target = ANY_NODE
                error = failure("unavailable", f'No node answered "{operation}" ({answer.message}).')

            if error.code == "moved":
                node = error.details.get("node")
                if isinstance(node, str) and ID_PATTERN.fullmatch(node):
                    route.node = route.target = node
                else:
                    route.target = ANY_NODE
                if not redirected:
                    redirected = True
                    continue
                error = failure("unavailable", f'The node that should answer "{operation}" does not.')
            elif error.code == "unavailable":
                if copies:
                    copies.in_doubt = True
                if not pinned and (setbacks + 1) % _REFUSALS_BEFORE_ASKING_AROUND == 0:
                    route.target = ANY_NODE
            elif not patient or not error.retryable or error.code == "blob-missing":
                raise error

            left_ms = start_ms + self.retry_for_ms - now_ms()
            if left_ms <= 0:
                raise self.give_up(error)
            asked_ms = error.details.get("retryAfterMs")
            asked_ms = max(0, asked_ms) if isinstance(asked_ms, int | float) else 0
            await self.pause(min(left_ms, asked_ms + backoff_ms(setbacks)))
            setbacks += 1

    def give_up(self, last: RollboxError) -> RollboxError:
        message = (
            f"{last.message} Gave up after {self.retry_for_ms / 1000:g} s. "
            'Check "rollbox status", then make the same call again.'
        )
        return type(last)(
            message, last.code, last.retryable, {**last.details, "retriedForMs": self.retry_for_ms}
        )

    async def pause(self, delay_ms: float) -> None:
        """A sleep that `close` ends."""
        self._require_open()
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()
        timer = loop.call_later(delay_ms / 1000, _end_wait, future)
        try:
            await self._unless_closed(future)
        finally:
            timer.cancel()

    def _require_open(self) -> None:
        if self.closed:
            message = "The client was closed. Its sandboxes run on: connect again and open them by name."
            raise failure("closed", message)

    def _send(self, target: str, operation: str, request: Wire, timeout_ms: float) -> asyncio.Future[Answer]:
        self._require_open()
        data = encode(request)
        if len(data) > REQUEST_BYTES:
            raise failure(
                "invalid",
                f"The request takes {len(data)} bytes, and the limit is {REQUEST_BYTES}. Put large data in a file.",
            )
        return self.transport.request(f"rollbox.v1.{self.project}.{target}.{operation}", data, timeout_ms)

    async def _unless_closed(self, future: asyncio.Future[Answer]) -> Answer:
        self._pending.add(future)
        try:
            answer = await future
        finally:
            self._pending.discard(future)
        self._require_open()
        return answer
