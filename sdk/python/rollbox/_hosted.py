"""A handle on an agent loop that runs in a sandbox. It holds nothing that the journal does not."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._projects import project_id_of
from ._results import command_result
from ._sandbox import Sandbox
from .errors import RollboxError, error_from, failure
from .types import CommandResult, History, OutputChunk

if TYPE_CHECKING:
    from ._client import Client

_LOG_CHARS_SHOWN = 2000
#: A deleted project is made again to read its trajectories, for at most this long.
_READING_MS = 600_000
_REVIVALS_MAX = 8


@dataclass(frozen=True)
class HostedResult:
    #: What the loop returned.
    value: Any
    #: What it printed, on either stream.
    log: str
    duration_ms: float


def project_name_of(host_id: str) -> str:
    return f"hosted-{host_id}"


async def delete_project_of(client: "Client", host_id: str) -> None:
    """Stops the loop's sandboxes and ends its credentials. The trajectories stay."""
    try:
        await client.projects.delete(project_id_of(client._link.project, project_name_of(host_id)))
    except RollboxError as error:
        if error.code != "not-found":
            raise


def _result_from(end: CommandResult) -> HostedResult:
    """A whole report stands even if the step ran out of time afterwards, while it cleaned up."""
    log = end.stderr[-_LOG_CHARS_SHOWN:]
    try:
        report = json.loads(end.stdout)
    except ValueError:
        report = None
    match report:
        case {"value": value}:
            return HostedResult(value, end.stderr, end.duration_ms)
        case {"error": {"code": str(), "details": dict(details)} as error}:
            raise error_from({**error, "details": {**details, "log": log}})
    cause = {
        "timed-out": "ran out of time. Its limit includes waiting for the model server",
        "out-of-memory": "ran out of memory",
        "signaled": "was killed",
        "exited": f"did not start (exit {end.exit_code}). Its image needs python3, 3.10 or later",
    }[end.outcome]
    raise failure("loop-failed", f"The loop {cause}.", outcome=end.outcome, log=log)


class HostedRollout:
    def __init__(self, client: "Client", box: Sandbox, step: int, resumed: bool) -> None:
        self._client = client
        self._box = box
        self._step = step
        self._resumed = resumed

    def __repr__(self) -> str:
        return f"<HostedRollout {self.name!r}>"

    @property
    def name(self) -> str:
        return self._box.name

    @property
    def project(self) -> str:
        """The id of the sub-project that holds the loop's sandboxes."""
        return project_id_of(self._client._link.project, project_name_of(self._box.id))

    @property
    def resumed(self) -> bool:
        """An earlier call began it."""
        return self._resumed

    async def wait(self) -> HostedResult:
        """The loop's result or error, however often it is asked for. Then all that it used is released."""
        try:
            end = await self._end()
        except RollboxError as error:
            if error.retryable or error.code == "closed":
                raise
            await self._release()
            if error.blame != "workload":
                raise
            # What ran in the host is the trainer's program, so this must not be scored as the model's.
            message = f"The loop's own sandbox failed: {error.message}"
            raise failure("loop-failed", message, cause=error.code) from None
        await self._release()
        return _result_from(end)

    async def output(self) -> AsyncIterator[OutputChunk]:
        """What the loop prints, from its start and as it comes."""
        async for chunk in self._box.process(self._step).output():
            if chunk.stream == "stderr":
                yield chunk

    async def histories(self) -> list[History]:
        """The trajectory of each sandbox that the loop has made so far, in the order of creation. Runs nothing."""
        revivals = 0
        # Another reader may delete it again under this one.
        while True:
            try:
                histories = await self._read_histories()
                if revivals:
                    await delete_project_of(self._client, self._box.id)
                return histories
            except RollboxError as error:
                if error.code != "denied" or revivals == _REVIVALS_MAX:
                    raise
            revivals += 1
            await self._client.projects.create(project_name_of(self._box.id), expires_in_ms=_READING_MS)

    async def stop(self) -> None:
        """Ends the loop, its sandboxes and its credential. The trajectories stay. No harm if it has ended."""
        await self._box.stop()
        await delete_project_of(self._client, self._box.id)

    async def _read_histories(self) -> list[History]:
        async with type(self._client)(self._client._link.beside(self.project)) as inside:
            return [await inside.history(found.name) for found in await inside.list()]

    async def _end(self) -> CommandResult:
        """Wakes a paused host, unless the credential is read-only."""
        steps = self._box._steps
        try:
            end = await steps.wait(self._step, wake=True)
        except RollboxError as error:
            if error.code != "denied":
                raise
            end = await steps.wait(self._step)
        return await command_result(steps, end)

    async def _release(self) -> None:
        """A read-only credential may still have the result."""
        try:
            await self.stop()
        except RollboxError as error:
            if error.code != "denied":
                raise
