"""One TCP connection to a server inside a sandbox. Bytes go by offset, so a request sent again repeats none."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NoReturn

from ._channel import Channel
from ._limits import PORT_LEASE_MS, PORT_PIECE_BYTES
from ._poll import WAIT_FIRST_MS, Poll
from ._started import Pending, in_background
from ._values import bytes_of
from ._wire import Wire
from .errors import RollboxError, failure
from .types import Data

_RENEW_MS = PORT_LEASE_MS / 6
#: The lease ends a connection whose close is not heard.
_CLOSE_WAIT_S = 5


async def release(channel: Channel, connection: str, reset: bool) -> None:
    """Asks the sandbox to close a connection, for a short while. Never raises."""
    with contextlib.suppress(RollboxError, asyncio.TimeoutError):
        request = {"connection": connection, "reset": reset}
        await asyncio.wait_for(channel.ask("port-close", request), _CLOSE_WAIT_S)


class Connection:
    """It outlives a restart of the node's daemon. Nothing that it carries is recorded, replayed or masked."""

    def __init__(self, channel: Channel, id: str, port: int) -> None:
        self.port = port
        self._channel = channel
        self._id = id
        self._sent_bytes = self._received_bytes = self._writes_under_way = 0
        self._sent_all = self._received_all = False
        self._reading = asyncio.Lock()
        self._last_write: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._requests: set[asyncio.Task[Wire]] = set()
        self._renewal = in_background(self._renew())
        self._forget = channel.link.before_close(self.close)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A connection cannot be copied. Copy the sandbox, and connect again.")

    async def read(self) -> bytes:
        """The next bytes that the server sent, at most 256 KiB. Empty once it has sent its last."""
        async with self._reading:
            poll = Poll(self._channel.link)
            while not self._received_all:
                reply = await self._ask("port-read", offset=self._received_bytes, waitMs=poll.wait_ms)
                data: bytes = reply["data"]
                self._received_bytes += len(data)
                self._received_all = reply["ended"]
                if data or self._received_all:
                    return data
                await poll.again()
            return b""

    def write(self, data: Data) -> Pending[None]:
        """Returns when the sandbox has taken the bytes, so a server that does not read holds it up."""
        copy = bytes_of(data, "data of write")
        if self._sent_all:
            raise failure("closed", "Nothing can be written to a connection after end().")
        return self._in_order(lambda: self._send(copy, False))

    def end(self) -> Pending[None]:
        """Tells the server, after the earlier writes, that nothing more will come. Reading goes on."""
        self._sent_all = True
        return self._in_order(lambda: self._send(b"", True))

    async def close(self, *, reset: bool = False) -> None:
        """With `reset`, or while a write is under way, the server gets an error in place of an end."""
        if not self._closing:
            self._closing = in_background(
                release(self._channel, self._id, reset or self._writes_under_way > 0)
            )
            self._closing.add_done_callback(lambda _: self._forget())
            for task in (self._renewal, *self._requests):
                task.cancel()
        await asyncio.shield(self._closing)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def __aenter__(self) -> "Connection":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, operation: str, **fields: object) -> Wire:
        if not self._closing:
            request = {"connection": self._id, "token": self._channel.token, **fields}
            task = in_background(self._channel.ask(operation, request))
            self._requests.add(task)
            try:
                await asyncio.wait([task])
            finally:
                self._requests.discard(task)
                task.cancel()
            if not task.cancelled():
                return task.result()
        raise failure("closed", "The connection was closed.")

    def _in_order(self, work: Callable[[], Awaitable[None]]) -> Pending[None]:
        earlier = self._last_write

        async def in_turn() -> None:
            # Once a write has failed, so do all after it, since they would leave a gap.
            if earlier:
                await earlier
            await work()
            self._writes_under_way -= 1

        async def wait() -> None:
            await asyncio.shield(call)

        self._writes_under_way += 1
        call = self._last_write = in_background(in_turn())
        return wait()

    async def _send(self, data: bytes, end: bool) -> None:
        start = self._sent_bytes
        while True:
            at = self._sent_bytes - start
            piece = data[at : at + PORT_PIECE_BYTES]
            reply = await self._ask(
                "port-write", offset=start + at, data=piece, end=end, waitMs=WAIT_FIRST_MS
            )
            self._sent_bytes = max(self._sent_bytes, int(reply["offset"]))
            if self._sent_bytes >= start + len(data):
                return

    async def _renew(self) -> None:
        # A failure here is met again by the next read or write, which has a caller to tell.
        try:
            while True:
                await self._channel.link.pause(_RENEW_MS)
                await self._ask("port-write", offset=0, data=b"", waitMs=0)
        except RollboxError:
            self._forget()
