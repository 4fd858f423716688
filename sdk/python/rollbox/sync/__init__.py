"""The blocking API, for any number of threads. Each call has the signature and the logic of its async twin."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from .. import (
    _branch,
    _client,
    _connect,
    _credentials,
    _files,
    _hosted,
    _images,
    _process,
    _projects,
    _sandbox,
    _screen,
)
from .._branch_origin import HistorySource
from ..types import IfExists, Labels, SandboxStatus, StepDifference
from ._bridge import Blocking, blocking, blocking_as, connecting, iterating, run
from ._ports import Connection, Forward, Ports

__all__ = [
    "Branch",
    "Client",
    "Connection",
    "Credentials",
    "Files",
    "Forward",
    "HostedRollout",
    "Images",
    "Keyboard",
    "Mouse",
    "Ports",
    "Process",
    "Projects",
    "Sandbox",
    "Serial",
    "Stdin",
    "Terminal",
    "connect",
]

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


class Keyboard(Blocking[_screen.Keyboard]):
    type = blocking(_screen.Keyboard.type)
    press = blocking(_screen.Keyboard.press)


class Mouse(Blocking[_screen.Mouse]):
    move = blocking(_screen.Mouse.move)
    click = blocking(_screen.Mouse.click)
    double_click = blocking(_screen.Mouse.double_click)
    drag = blocking(_screen.Mouse.drag)
    scroll = blocking(_screen.Mouse.scroll)


class Serial(Blocking[_screen.Serial]):
    write = blocking(_screen.Serial.write)
    read = blocking(_screen.Serial.read)


class Images(Blocking[_images.Images]):
    find = blocking(_images.Images.find)
    list = blocking(_images.Images.list)
    remove = blocking(_images.Images.remove)
    define = blocking(_images.Images.define)
    changes = blocking(_images.Images.changes)
    import_ = blocking(_images.Images.import_)
    build = blocking(_images.Images.build)
    prefetch = blocking(_images.Images.prefetch)
    gc = blocking(_images.Images.gc)


class Projects(Blocking[_projects.Projects]):
    create = blocking(_projects.Projects.create)
    get = blocking(_projects.Projects.get)
    list = blocking(_projects.Projects.list)
    update = blocking(_projects.Projects.update)
    delete = blocking(_projects.Projects.delete)


class Credentials(Blocking[_credentials.Credentials]):
    issue = blocking(_credentials.Credentials.issue)
    list = blocking(_credentials.Credentials.list)
    revoke = blocking(_credentials.Credentials.revoke)
    revoke_all = blocking(_credentials.Credentials.revoke_all)
    self = blocking(_credentials.Credentials.self)


def _sandboxes(children: list[_sandbox.Sandbox]) -> "list[Sandbox]":
    return [Sandbox(child) for child in children]


class Sandbox(Blocking[_sandbox.Sandbox]):
    exec = blocking(_sandbox.Sandbox.exec)
    shell = blocking(_sandbox.Sandbox.shell)
    spawn = blocking_as(_sandbox.Sandbox.spawn, Process)
    terminal = blocking_as(_sandbox.Sandbox.terminal, Terminal)
    screenshot = blocking(_sandbox.Sandbox.screenshot)
    kill_processes = blocking(_sandbox.Sandbox.kill_processes)
    set_network = blocking(_sandbox.Sandbox.set_network)
    snapshot = blocking(_sandbox.Sandbox.snapshot)
    fork = blocking_as(_sandbox.Sandbox.fork, _sandboxes)
    pause = blocking(_sandbox.Sandbox.pause)
    set_deadline = blocking(_sandbox.Sandbox.set_deadline)
    measure = blocking(_sandbox.Sandbox.measure)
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

    @property
    def ports(self) -> Ports:
        return Ports(self._inner.ports)

    @property
    def keyboard(self) -> Keyboard:
        return Keyboard(self._inner.keyboard)

    @property
    def mouse(self) -> Mouse:
        return Mouse(self._inner.mouse)

    @property
    def serial(self) -> Serial:
        return Serial(self._inner.serial)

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


class Branch(Sandbox):
    _inner: _branch.Branch

    @property
    def origin(self) -> dict[str, Any]:
        return self._inner.origin

    @property
    def differences(self) -> list[StepDifference]:
        return self._inner.differences

    @property
    def notes(self) -> list[str]:
        return self._inner.notes


class HostedRollout(Blocking[_hosted.HostedRollout]):
    wait = blocking(_hosted.HostedRollout.wait)
    output = iterating(_hosted.HostedRollout.output)
    histories = blocking(_hosted.HostedRollout.histories)
    stop = blocking(_hosted.HostedRollout.stop)

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def project(self) -> str:
        return self._inner.project

    @property
    def resumed(self) -> bool:
        return self._inner.resumed


class Client(Blocking[_client.Client]):
    sandbox = blocking_as(_client.Client.sandbox, Sandbox)
    attach = blocking_as(_client.Client.attach, Sandbox)
    host = blocking_as(_client.Client.host, HostedRollout)
    call = blocking(_client.Client.call)
    call_batch = blocking(_client.Client.call_batch)
    rollouts = blocking(_client.Client.rollouts)
    jobs = blocking(_client.Client.jobs)
    search = blocking(_client.Client.search)
    annotate = blocking(_client.Client.annotate)
    history = blocking(_client.Client.history)
    trajectory = blocking(_client.Client.trajectory)
    bytes = iterating(_client.Client.bytes)
    output = iterating(_client.Client.output)
    list = blocking(_client.Client.list)
    stop = blocking(_client.Client.stop)
    info = blocking(_client.Client.info)
    pause = blocking(_client.Client.pause)
    wake = blocking(_client.Client.wake)
    delete = blocking(_client.Client.delete)
    status = blocking(_client.Client.status)
    usage = blocking(_client.Client.usage)
    drain = blocking(_client.Client.drain)
    fault = blocking(_client.Client.fault)
    close = blocking(_client.Client.close)

    @property
    def images(self) -> Images:
        return Images(self._inner.images)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self._inner.credentials)

    @property
    def projects(self) -> Projects:
        return Projects(self._inner.projects)

    def branch(
        self,
        original: str,
        *,
        at: int | None = None,
        attempt: int | None = None,
        name: str | None = None,
        if_exists: IfExists | None = None,
        labels: Labels | None = None,
        copy_labels: bool | None = None,
        secrets: Mapping[str, str] | None = None,
        if_different: Literal["fail", "continue"] | None = None,
        exact: bool | None = None,
        gap_max_ms: float | None = None,
        idle_timeout_ms: float | None = None,
        lifetime_ms: float | None = None,
        source: "Client | HistorySource | None" = None,
        before_step: Callable[[int, Sandbox], object] | None = None,
    ) -> Branch:
        """A new rollout that begins with recorded steps of `original`, run again. The original is only read."""
        history = source._inner if isinstance(source, Client) else source
        announce = (
            (lambda step, box: before_step(step, Sandbox(box))) if callable(before_step) else before_step
        )
        return Branch(
            run(
                lambda: self._inner.branch(
                    original,
                    at=at,
                    attempt=attempt,
                    name=name,
                    if_exists=if_exists,
                    labels=labels,
                    copy_labels=copy_labels,
                    secrets=secrets,
                    if_different=if_different,
                    exact=exact,
                    gap_max_ms=gap_max_ms,
                    idle_timeout_ms=idle_timeout_ms,
                    lifetime_ms=lifetime_ms,
                    source=history,
                    before_step=announce,
                )
            )
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


connect = connecting(_connect.connect, Client)
