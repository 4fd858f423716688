"""Servers inside a sandbox."""

import asyncio
from collections.abc import Callable

from ._channel import Channel
from ._forward import Forward
from ._link import backoff_ms, now_ms, random_id
from ._poll import Poll
from ._port_connection import Connection, release
from ._started import in_background
from .errors import RollboxError, failure

_RETRY_MS_MAX = 200


def _check_port(port: object, least: int, what: str) -> None:
    if isinstance(port, bool) or not isinstance(port, int) or not least <= port <= 65535:
        raise failure(
            "invalid", f"Invalid {what}: expected a whole number from {least} to 65535, not {port!r}."
        )


class Ports:
    """Servers that listen on the sandbox's 127.0.0.1 or ::1, or on all its addresses. No call here is a step."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def connect(self, port: int, *, wait_ms: float | None = None) -> Connection:
        """Opens a TCP connection, and wakes the sandbox. Raises `port-closed` if nothing listens by `wait_ms`."""
        _check_port(port, 1, "port")
        if wait_ms is not None and not (isinstance(wait_ms, int | float) and wait_ms >= 0):
            raise failure("invalid", f"Invalid wait_ms: expected a number from 0, not {wait_ms!r}.")
        until_ms = now_ms() + (wait_ms or 0)
        tries = 0
        while True:
            try:
                return await self._open(port)
            except RollboxError as error:
                left_ms = until_ms - now_ms()
                # After a shortage, that is what a closed port is called.
                if error.code not in ("port-closed", "host-memory") or left_ms <= 0:
                    raise
            await self._channel.link.pause(min(left_ms, _RETRY_MS_MAX, backoff_ms(tries)))
            tries += 1

    async def forward(
        self,
        port: int,
        *,
        local_port: int | None = None,
        wait_ms: float | None = None,
        on_error: Callable[[RollboxError], object] | None = None,
    ) -> Forward:
        """Listens on this machine's loopback, and carries each connection to `port`, until it or the client is closed.

        With `wait_ms`, it first waits that long for a server to listen. `on_error` hears, on the event loop, why a
        local connection was broken.
        """
        _check_port(port, 1, "port")
        _check_port(0 if local_port is None else local_port, 0, "local_port")
        if on_error is not None and not callable(on_error):
            raise failure("invalid", "Invalid on_error of forward: expected a function.")
        if wait_ms is not None:
            await (await self.connect(port, wait_ms=wait_ms)).close()
        forward = Forward(port, lambda: self.connect(port), on_error)
        await forward._listen(self._channel.link, local_port or 0)
        return forward

    async def _open(self, port: int) -> Connection:
        channel = self._channel
        connection = random_id()
        request = {
            "connection": connection,
            "token": channel.token,
            "caller": channel.caller,
            "port": int(port),
        }
        poll = Poll(channel.link)
        try:
            while not (await channel.ask("port-open", {**request, "waitMs": poll.wait_ms}))["open"]:
                await poll.again()
        except asyncio.CancelledError:
            in_background(release(channel, connection, True))
            raise
        return Connection(channel, connection, port)
