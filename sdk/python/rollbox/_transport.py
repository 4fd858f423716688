"""Requests over NATS, from whichever event loop or forked process makes them."""

import asyncio
import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

from ._connection import Connection
from ._link import Answer, Link
from ._settings import Address, Settings, settings_for

#: Of the clients that `connect` made in this process, the oldest first.
_links: weakref.WeakKeyDictionary[Link, Address] = weakref.WeakKeyDictionary()
#: For unpickled handles that found no such client.
_own_links: dict[Address, Link] = {}


class NatsTransport:
    def __init__(self, settings: Callable[[], Settings], project: str, name: str) -> None:
        self._settings = functools.cache(settings)
        self._project = project
        self._name = name
        # After a fork the parent's entry stays, untouched: its socket is the parent's too.
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}

    def connection(self) -> Connection:
        loop = asyncio.get_running_loop()
        connection = self._connections.get(loop)
        if connection is None or connection.task.done():
            for other in list(self._connections):
                if other.is_closed():
                    self._connections.pop(other, None)
            connection = self._connections[loop] = Connection(self._settings(), self._project, self._name)
        return connection

    def request(self, subject: str, data: bytes, timeout_ms: float) -> asyncio.Future[Answer]:
        return self.connection().request(subject, data, timeout_ms)

    async def close(self) -> None:
        own = self._connections.pop(asyncio.get_running_loop(), None)
        for loop, connection in list(self._connections.items()):
            with contextlib.suppress(RuntimeError):  # That loop has closed, and its connection with it.
                loop.call_soon_threadsafe(connection.close)
        if own:
            own.close()
            await asyncio.wait([own.task])


class NatsLink(Link):
    """Pickles as its address. The credential stays behind."""

    address: Address
    settings: Callable[[], Settings]

    def beside(self, project: str) -> Link:
        return open_link(dataclasses.replace(self.address, project=project), self.settings, self._caller)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return link_to, (self.address,)


def open_link(
    address: Address,
    settings: Callable[[], Settings],
    caller: str | None = None,
    on_progress: Callable[[str], object] | None = None,
) -> tuple[NatsLink, NatsTransport]:
    transport = NatsTransport(settings, address.project, f"rollbox {caller or 'python'}")
    link = NatsLink(transport, address.project, caller, address.retry_for_ms, on_progress)
    link.address, link.settings = address, settings
    return link, transport


def share(link: NatsLink) -> None:
    """Lets handles that are unpickled in this process use `link`."""
    _links[link] = link.address


def link_to(address: Address) -> Link:
    """The newest open client of that node and project. Failing that, a link that connects at its first use."""
    for reference in reversed(_links.keyrefs()):
        link = reference()
        if link and not link.closed and (_links[link].url, link.project) == (address.url, address.project):
            return link
    if address not in _own_links:
        url = None if address.found else address.url
        _own_links[address], _ = open_link(address, lambda: settings_for(url))
    return _own_links[address]
