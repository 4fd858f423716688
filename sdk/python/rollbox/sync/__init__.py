"""The blocking API, for any number of threads. Each call has the signature and the logic of its async twin."""

from collections.abc import Callable
from typing import TypeVar

from .. import _client, _connect, _files, _process, _sandbox
from ..types import SandboxStatus
from ._bridge import Blocking, blocking, blocking_as, connecting, iterating, run

__all__ = ["Client", "Files", "Process", "Sandbox", "Stdin", "Terminal", "connect"]

T = TypeVar("T")


class Files(Blocking[_files.Files]):
    write = blocking(_files.Files.write)
    read = blocking(_files.Files.read)
    read_text = blocking(_files.Files.read_text)
    list = blocking(_files.Files.list)
    remove = blocking(_files.Files.remove)
    upload = blocking(_files.Files.upload)
    download = blocking(_files.Files.download)


class Stdin(Blocking[_process.Stdin]):
    write = blocking(_process.Stdin.write)
    end = blocking(_process.Stdin.end)


class Process(Blocking[_process.Process]):
    wait = blocking(_process.Process.wait)
    kill = blocking(_process.Process.kill)
    output = iterating(_process.Process.output)

    @property
    def step(self) -> int:
        return self._inner.step

    @property
    def stdin(self) -> Stdin:
        return Stdin(self._inner.stdin)


class Terminal(Process):
    write = blocking(_process.Terminal.write)
    resize = blocking(_process.Terminal.resize)


def _sandboxes(children: list[_sandbox.Sandbox]) -> "list[Sandbox]":
    return [Sandbox(child) for child in children]


class Sandbox(Blocking[_sandbox.Sandbox]):
    exec = blocking(_sandbox.Sandbox.exec)
    shell = blocking(_sandbox.Sandbox.shell)
    spawn = blocking_as(_sandbox.Sandbox.spawn, Process)
    terminal = blocking_as(_sandbox.Sandbox.terminal, Terminal)
    kill_processes = blocking(_sandbox.Sandbox.kill_processes)
    snapshot = blocking(_sandbox.Sandbox.snapshot)
    fork = blocking_as(_sandbox.Sandbox.fork, _sandboxes)
    pause = blocking(_sandbox.Sandbox.pause)
    wake = blocking(_sandbox.Sandbox.wake)
    stop = blocking(_sandbox.Sandbox.stop)

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def attempt(self) -> int:
        return self._inner.attempt

    @property
    def resumed(self) -> bool:
        return self._inner.resumed

    @property
    def status(self) -> SandboxStatus:
        return self._inner.status

    @property
    def node(self) -> str:
        return self._inner.node

    @property
    def files(self) -> Files:
        return Files(self._inner.files)

    def remember(self, key: str, make: Callable[[], T], *, inputs: object = None) -> T:
        """Calls `make` in this thread and records its value, or gives the value recorded under `key`."""
        return run(lambda: self._inner.remember(key, make, inputs=inputs))

    def process(self, step: int) -> Process:
        """The background process that step number `step` started."""
        return Process(self._inner.process(step))

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        run(lambda: self._inner.__aexit__(kind))


class Client(Blocking[_client.Client]):
    sandbox = blocking_as(_client.Client.sandbox, Sandbox)
    attach = blocking_as(_client.Client.attach, Sandbox)
    annotate = blocking(_client.Client.annotate)
    history = blocking(_client.Client.history)
    trajectory = blocking(_client.Client.trajectory)
    bytes = iterating(_client.Client.bytes)
    output = iterating(_client.Client.output)
    list = blocking(_client.Client.list)
    stop = blocking(_client.Client.stop)
    pause = blocking(_client.Client.pause)
    wake = blocking(_client.Client.wake)
    delete = blocking(_client.Client.delete)
    status = blocking(_client.Client.status)
    usage = blocking(_client.Client.usage)
    drain = blocking(_client.Client.drain)
    fault = blocking(_client.Client.fault)
    close = blocking(_client.Client.close)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


connect = connecting(_connect.connect, Client)
