"""A port of this machine's loopback that leads into a sandbox."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable
from typing import NoReturn

from ._limits import PORT_PIECE_BYTES
from ._link import Link
from ._port_connection import Connection
from ._started import in_background
from .errors import RollboxError, failure

_LOOPBACK = "127.0.0.1"
#: Those past the sandbox's own limit wait their turn.
_SOCKETS_MAX = 4096


def _reset(writer: asyncio.StreamWriter) -> None:
    """An error in place of an end, so that the peer cannot take part of a stream for the whole."""
    with contextlib.suppress(OSError):
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    writer.transport.abort()


async def _splice(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, connection: Connection) -> None:
    """Carries bytes and half-closes both ways, each no faster than its reader."""

    async def outward() -> None:
        async for data in connection:
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    async def inward() -> None:
        try:
            while data := await reader.read(PORT_PIECE_BYTES):
                await connection.write(data)
            await connection.end()
        except RollboxError:
            # A server may answer and close without reading all of a request. Its answer still has to arrive.
            await receiving
            raise

    writer.transport.set_write_buffer_limits(0)
    receiving, sending = in_background(outward()), in_background(inward())
    try:
        await asyncio.gather(receiving, sending)
    finally:
        receiving.cancel()
        sending.cancel()


class Forward:
    """Any process of this machine can use it. The event loop that made it carries the bytes."""

    _server: asyncio.Server
    _forget: Callable[[], None]

    def __init__(
        self,
        port: int,
        connect: Callable[[], Awaitable[Connection]],
        on_error: Callable[[RollboxError], object] | None,
    ) -> None:
        #: In the sandbox.
        self.port = port
        self.local_port = 0
        self._connect = connect
        self._on_error = on_error
        self._carried: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    def __reduce__(self) -> NoReturn:
        raise TypeError("A forward cannot be copied. Copy the sandbox, and forward again.")

    @property
    def url(self) -> str:
        """As in `http://127.0.0.1:41234`, with no slash at the end. The bytes need not be HTTP."""
        return f"http://{_LOOPBACK}:{self.local_port}"

    async def close(self) -> None:
        """Stops listening, and resets the connections that are open. No harm twice."""
        self._forget()
        self._server.close()
        for task, writer in list(self._carried.items()):
            _reset(writer)
            task.cancel()
        if self._carried:
            await asyncio.wait(list(self._carried))

    async def __aenter__(self) -> "Forward":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _listen(self, link: Link, local_port: int) -> None:
        try:
            self._server = await asyncio.start_server(
                self._accept, _LOOPBACK, local_port, backlog=_SOCKETS_MAX
            )
        except OSError as error:
            message = f"Cannot listen on {_LOOPBACK}:{local_port} ({error}). Choose another local port."
            raise failure("invalid", message) from error
        self.local_port = self._server.sockets[0].getsockname()[1]
        self._forget = link.before_close(self.close)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._carried) >= _SOCKETS_MAX or not self._server.is_serving():
            _reset(writer)
            return
        task = in_background(self._carry(reader, writer))
        self._carried[task] = writer
        task.add_done_callback(self._carried.pop)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = None
        try:
            connection = await self._connect()
            await _splice(reader, writer, connection)
            writer.close()
            await connection.close()
        except BaseException as error:
            _reset(writer)
            if connection:
                await connection.close(reset=True)
            # A local client that hangs up knows that it did.
            if self._on_error and isinstance(error, RollboxError) and error.code != "closed":
                self._on_error(error)
            raise
