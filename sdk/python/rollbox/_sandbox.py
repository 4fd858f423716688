"""A handle on one attempt of one sandbox.

A step is a plain method that gives a coroutine, so that it has its place in line and its arguments are copied
when it is called.
"""

import asyncio
import operator
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

from ._channel import Draft
from ._commands import command_draft, run_command
from ._files import Files
from ._link import Link, random_id
from ._opener import ask_until_settled, until_open
from ._ports import Ports
from ._process import Process, Terminal
from ._read_ahead import STEPS_MIN, ReadAhead
from ._remember import remember
from ._results import data_of, result_of
from ._screen import Keyboard, Mouse, Serial
from ._started import Pending
from ._steps import Steps
from ._wire import Wire, fields, from_wire
from .errors import failure
from .types import (
    Command,
    CommandResult,
    Data,
    DeadlineAction,
    Labels,
    Listener,
    Measurement,
    SandboxInfo,
    SandboxStatus,
)

T = TypeVar("T")


class Sandbox:
    def __init__(
        self, link: Link, opened: Wire, named: bool, secrets: Mapping[str, str] | None = None
    ) -> None:
        """`opened` has `sandbox`, `resumed`, and a `token` unless the caller has only attached."""
        sandbox = opened["sandbox"]
        self.name: str = sandbox["name"]
        self.id: str = sandbox["id"]
        #: From 1. `if_exists="restart"` begins another.
        self.attempt: int = sandbox["attempt"]
        #: It existed before this handle.
        self.resumed: bool = opened["resumed"]
        #: As it was when this handle was made. An ended sandbox still answers its recorded steps.
        self.status: SandboxStatus = sandbox["status"]
        self._steps = Steps(link, self.name, self.id, sandbox["node"], opened.get("token"))
        if self.resumed and self._steps.token and sandbox.get("stepCount", 0) > STEPS_MIN:
            self._steps.read_ahead = ReadAhead(link, sandbox)
        self._named = named
        #: For its children.
        self._secrets = secrets
        self._lacks_secrets = False
        self._remembered_keys: set[str] = set()

    def __repr__(self) -> str:
        return f"<Sandbox {self.name!r}, attempt {self.attempt}>"

    def __getstate__(self) -> dict[str, Any]:
        left_behind = {"_secrets": None, "_lacks_secrets": self._lacks_secrets or bool(self._secrets)}
        return {**self.__dict__, **left_behind, "_remembered_keys": set(self._remembered_keys)}

    @property
    def node(self) -> str:
        """Where it runs, or ran."""
        return self._steps.route.node

    @property
    def files(self) -> Files:
        return Files(self._steps)

    @property
    def ports(self) -> Ports:
        return Ports(self._steps)

    @property
    def keyboard(self) -> Keyboard:
        """Only a full VM has a keyboard, a mouse, a serial port and a screen."""
        return Keyboard(self._steps)

    @property
    def mouse(self) -> Mouse:
        return Mouse(self._steps)

    @property
    def serial(self) -> Serial:
        return Serial(self._steps)

    def screenshot(self, *, key: str | None = None) -> Pending[bytes]:
        """A full VM's screen, as a PNG."""
        steps = self._steps
        return steps.complete(Draft({"kind": "screenshot"}), key, lambda end: steps.fetch(data_of(end)))

    def exec(
        self,
        command: Command,
        *,
        timeout_ms: float | None = None,
        cpu_timeout_ms: float | None = None,
        output_bytes_max: int | None = None,
        stdin: Data | None = None,
        merge_stderr: bool | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        key: str | None = None,
    ) -> Pending[CommandResult]:
        """Runs a script, or an argv list, in a fresh process. A non-zero exit is a result, not an exception."""
        draft = command_draft(
            "exec",
            command,
            stdin,
            timeout_ms=timeout_ms,
            cpu_timeout_ms=cpu_timeout_ms,
            output_bytes_max=output_bytes_max,
            merge_stderr=merge_stderr,
            cwd=cwd,
            env=env,
            user=user,
        )
        return run_command(self._steps, draft, key, on_stdout, on_stderr)

    def shell(
        self,
        command: str,
        *,
        timeout_ms: float | None = None,
        cpu_timeout_ms: float | None = None,
        output_bytes_max: int | None = None,
        stdin: Data | None = None,
        merge_stderr: bool | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        key: str | None = None,
    ) -> Pending[CommandResult]:
        """Runs a script in the sandbox's persistent shell, after those that were called before it."""
        draft = command_draft(
            "shell",
            command,
            stdin,
            timeout_ms=timeout_ms,
            cpu_timeout_ms=cpu_timeout_ms,
            output_bytes_max=output_bytes_max,
            merge_stderr=merge_stderr,
        )
        return run_command(self._steps, draft, key, on_stdout, on_stderr)

    @overload
    def remember(
        self, key: str, make: Callable[[], Awaitable[T]], *, inputs: object = None
    ) -> Pending[T]: ...
    @overload
    def remember(self, key: str, make: Callable[[], T], *, inputs: object = None) -> Pending[T]: ...
    def remember(self, key: str, make: Callable[[], Any], *, inputs: object = None) -> Pending[Any]:
        """Calls `make` and records its value, or gives the value recorded under `key` without calling it."""
        return remember(self._steps, self._remembered_keys, key, make, inputs)

    def spawn(
        self,
        command: Command,
        *,
        timeout_ms: float | None = None,
        cpu_timeout_ms: float | None = None,
        output_bytes_max: int | None = None,
        stdin: Data | None = None,
        keep_stdin_open: bool | None = None,
        merge_stderr: bool | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        key: str | None = None,
    ) -> Pending[Process]:
        """Starts a background process, and returns as soon as the step is accepted."""
        draft = command_draft(
            "spawn",
            command,
            stdin,
            timeout_ms=timeout_ms,
            cpu_timeout_ms=cpu_timeout_ms,
            output_bytes_max=output_bytes_max,
            keep_stdin_open=keep_stdin_open,
            merge_stderr=merge_stderr,
            cwd=cwd,
            env=env,
            user=user,
        )

        async def started(accepted: Wire) -> Process:
            return Process(self._steps, accepted["number"], accepted["replayed"])

        return self._steps.run(draft, key, started, prompt=True)

    def process(self, step: int) -> Process:
        """The background process that step number `step` started."""
        if not hasattr(step, "__index__") or step < 1:
            raise failure("invalid", "Invalid step number: expected an integer from 1.")
        return Process(self._steps, operator.index(step), False)

    def terminal(
        self,
        command: Command | None = None,
        *,
        columns: int = 80,
        rows: int = 24,
        timeout_ms: float | None = None,
        cpu_timeout_ms: float | None = None,
        output_bytes_max: int | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        key: str | None = None,
    ) -> Pending[Terminal]:
        """Starts a process on a terminal: by default, an interactive shell."""
        action = fields(
            "terminal",
            kind="terminal",
            command=command,
            columns=columns,
            rows=rows,
            timeout_ms=timeout_ms,
            cpu_timeout_ms=cpu_timeout_ms,
            output_bytes_max=output_bytes_max,
            cwd=cwd,
            env=env,
            user=user,
        )

        async def started(accepted: Wire) -> Terminal:
            return Terminal(self._steps, accepted["number"], accepted["replayed"])

        return self._steps.run(Draft(action), key, started, prompt=True)

    def kill_processes(self, *, key: str | None = None) -> Pending[None]:
        """Kills every process of the sandbox, the persistent shell too. Its files stay."""
        return self._steps.perform(Draft({"kind": "kill-all"}), key)

    def set_network(
        self, *, allow: Sequence[str], deny: Sequence[str] | None = None, key: str | None = None
    ) -> Pending[None]:
        """Replaces what it may reach, and cuts the connections that are no longer allowed."""
        action = fields("set_network", kind="set-network", allow=allow, deny=deny)
        return self._steps.perform(Draft(action), key)

    def snapshot(self, *, name: str | None = None, key: str | None = None) -> Pending[str]:
        """Packs its files, as they are at one instant, into an image. Gives a name to pass as `image`."""

        async def image(end: Wire) -> str:
            return str(result_of(end, "image")["image"])

        return self._steps.complete(Draft(fields("snapshot", kind="snapshot", name=name)), key, image)

    def fork(
        self,
        count: int,
        *,
        names: Sequence[str] | None = None,
        labels: Labels | None = None,
        carry: Literal["files", "memory"] | None = None,
        key: str | None = None,
    ) -> Pending[list["Sandbox"]]:
        """Starts `count` sandboxes with its files and settings, all or none. A resumed worker gets the same ones."""
        if self._lacks_secrets:
            raise failure(
                "invalid",
                f'The secrets of "{self.name}" are not pickled, so this copy cannot give them to children. '
                "Fork before pickling, or open it by name with its secrets.",
            )
        action = fields("fork", kind="fork", count=count, names=names, labels=labels, carry=carry)
        named = self._named or names is not None

        async def children(end: Wire) -> list[Sandbox]:
            made = result_of(end, "children")["children"]
            return await asyncio.gather(*(self._open_child(end, child, named) for child in made))

        return self._steps.complete(Draft(action), key, children)

    async def pause(self) -> SandboxInfo:
        """Freezes it, pages it out and stops its clocks. Any later step wakes it. Not a step."""
        request = {**self._attempt(), "requestId": random_id()}
        return from_wire(SandboxInfo, await ask_until_settled(self._steps.link, "pause", request))

    async def wake(self) -> SandboxInfo:
        """Wakes it without a step. No harm if it is awake."""
        return from_wire(SandboxInfo, await ask_until_settled(self._steps.link, "wake", self._attempt()))

    async def set_deadline(
        self, in_ms: float | None, *, action: DeadlineAction | None = None, only_later: bool | None = None
    ) -> SandboxInfo:
        """Has it stop or pause `in_ms` from now, in place of any earlier deadline. None: never. Not a step."""
        given = fields("set_deadline", in_ms=in_ms, action=action, only_later=only_later)
        request = {**self._attempt(), "requestId": random_id(), **given}
        return from_wire(SandboxInfo, (await self._steps.link.ask("deadline", request))["sandbox"])

    async def measure(self, *, disk: bool | None = None) -> Measurement:
        """What it uses now. With `disk` its files too, which may visit every one. Not a step."""
        request = fields("measure", name=self.name, id=self.id, disk=disk)
        return from_wire(Measurement, await self._steps.link.ask("measure", request))

    async def stop(self) -> SandboxInfo:
        """Ends the sandbox and keeps its history. No harm if it has ended. Not a step."""
        return from_wire(SandboxInfo, (await self._steps.link.ask("stop", self._attempt()))["sandbox"])

    async def __aenter__(self) -> "Sandbox":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Stops an unnamed sandbox. Cancellation, an exit, an interrupt and a closed client only let go of it."""
        if not self._named and not self._steps.link.closed and (kind is None or issubclass(kind, Exception)):
            await self.stop()

    def _attempt(self) -> Wire:
        return {
            "name": self.name,
            "id": self.id,
            "token": self._steps.token,
            "caller": self._steps.link.caller,
        }

    async def _open_child(self, end: Wire, child: Wire, named: bool) -> "Sandbox":
        link, token = self._steps.link, self._steps.token
        attempt = {"name": child["name"], "id": child["id"]}
        if token is None:
            opened = await link.ask("find", attempt)
        else:
            # Asked between seeing the child and taking it, so that a worker which has lost the parent cannot
            # take the child from the next.
            holds = {"name": self.name, "id": self.id, "step": end["number"], "token": token, "waitMs": 0}
            request = {**attempt, "token": token, "secrets": self._secrets}
            opened = await until_open(link, request, lambda: link.ask("wait", holds))
        handle = Sandbox(link, {**opened, "resumed": end["replayed"]}, named, self._secrets)
        # A keyed fork that is called twice gives two handles on each child, with one token.
        if token is not None:
            handle._steps.as_copy()
        return handle
