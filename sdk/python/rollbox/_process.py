"""Background processes and terminals. Each is named by the number of the step that started it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from signal import Signals
from typing import NoReturn

from ._channel import Draft
from ._limits import INLINE_BYTES
from ._link import backoff_ms
from ._output import read_output
from ._payloads import outgoing
from ._results import command_result, raise_if_failed
from ._started import Pending, in_background
from ._steps import Steps
from ._values import bytes_of
from ._wire import Wire, fields
from .types import CommandResult, Data, OutputChunk


class Stdin:
    """Each call is a step. The process must have been spawned with `keep_stdin_open`."""

    def __init__(self, steps: Steps, step: int) -> None:
        self._steps = steps
        self._step = step

    def write(self, data: Data, *, key: str | None = None) -> Pending[None]:
        payload, upload = outgoing(bytes_of(data, "data of stdin.write"), "data of stdin.write")
        return self._steps.perform(Draft({"kind": "input", "step": self._step, "data": payload}, upload), key)

    def end(self, *, key: str | None = None) -> Pending[None]:
        return self._steps.perform(
            Draft({"kind": "input", "step": self._step, "data": b"", "end": True}), key
        )


class Process:
    def __init__(self, steps: Steps, step: int, replayed: bool) -> None:
        self._steps = steps
        self._replayed = replayed
        #: Pass it to `box.process()` to get this process again, from any client.
        self.step = step

    @property
    def stdin(self) -> Stdin:
        return Stdin(self._steps, self.step)

    async def wait(self) -> CommandResult:
        """Its result, however often it is asked for. Raises if it could not start. Not a step, but it wakes."""
        end = await self._steps.wait(self.step, wake=True)
        return await command_result(self._steps, {**end, "replayed": self._replayed})

    def kill(self, signal: str | Signals = "SIGKILL", *, key: str | None = None) -> Pending[None]:
        """Signals it and its descendants. No harm if it has ended."""
        name = signal.name if isinstance(signal, Signals) else signal
        return self._steps.perform(Draft(fields("kill", kind="signal", step=self.step, signal=name)), key)

    async def output(self, *, stdout_offset: int = 0, stderr_offset: int = 0) -> AsyncIterator[OutputChunk]:
        """Its output from the offsets on, until it ends. Raises as `wait` would. Not a step."""
        offsets = fields("output", stdout=stdout_offset or 0, stderr=stderr_offset or 0)
        async for chunk in read_output(self._steps, self.step, offsets["stdout"], offsets["stderr"]):
            yield chunk
        # Output that our failure cut short must not look complete.
        raise_if_failed(await self._steps.wait(self.step))


class Terminal(Process):
    """Only its opening is recorded. What it prints comes as `stdout`."""

    #: Counts from 0 on replay too, so the same code types nothing twice. None after a write of unknown fate.
    _typed_bytes: int | None = 0
    _last_call: asyncio.Task[object] | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A terminal cannot be copied: each copy's keystrokes would pass for repeats of the other's."
        )

    def write(self, data: Data) -> Pending[None]:
        """Types. Writes arrive once each, in call order, and are dropped once the terminal has ended."""
        typed = bytes_of(data, "data of write")
        return self._in_order(lambda: self._type(typed))

    def resize(self, *, columns: int, rows: int) -> Pending[None]:
        size = fields("resize", columns=columns, rows=rows)
        return self._in_order(lambda: self._ask({"size": size}))

    def _in_order(self, work: Callable[[], Awaitable[object]]) -> Pending[None]:
        earlier = self._last_call

        async def in_turn() -> object:
            if earlier and not earlier.done():
                await asyncio.wait([earlier])
            return await work()

        async def wait() -> None:
            await asyncio.shield(call)

        call = self._last_call = in_background(in_turn())
        return wait()

    async def _ask(self, request: Wire) -> int:
        reply = await self._steps.ask("terminal", {"step": self.step, "token": self._steps.token, **request})
        return int(reply["offset"])

    async def _type(self, data: bytes) -> None:
        start = self._typed_bytes
        if start is None:
            start = await self._ask({"offset": 0, "data": b""})
        self._typed_bytes = None
        taken = stalls = 0
        while taken < len(data):
            offset = await self._ask({"offset": start + taken, "data": data[taken : taken + INLINE_BYTES]})
            if offset > start + taken:
                taken, stalls = offset - start, 0
            else:
                await self._steps.link.pause(backoff_ms(stalls))
                stalls += 1
        self._typed_bytes = start + len(data)
