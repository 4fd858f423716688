"""The blocking faces of ports. The loop's own thread carries a forward's bytes, so any HTTP client can use one."""

from collections.abc import Iterator

from .. import _forward, _port_connection, _ports
from ._bridge import Blocking, blocking, blocking_as


class Connection(Blocking[_port_connection.Connection]):
    read = blocking(_port_connection.Connection.read)
    write = blocking(_port_connection.Connection.write)
    end = blocking(_port_connection.Connection.end)
    close = blocking(_port_connection.Connection.close)

    @property
    def port(self) -> int:
        return self._inner.port

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Forward(Blocking[_forward.Forward]):
    close = blocking(_forward.Forward.close)

    @property
    def port(self) -> int:
        return self._inner.port

    @property
    def local_port(self) -> int:
        return self._inner.local_port

    @property
    def url(self) -> str:
        return self._inner.url

    def __enter__(self) -> "Forward":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Ports(Blocking[_ports.Ports]):
    connect = blocking_as(_ports.Ports.connect, Connection)
    forward = blocking_as(_ports.Ports.forward, Forward)
