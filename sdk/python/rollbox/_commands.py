"""What `exec`, `shell` and `spawn` share."""

from functools import partial

from ._channel import Draft
from ._output import read_output
from ._payloads import outgoing
from ._results import command_result
from ._started import Pending, call_back
from ._steps import Steps
from ._values import bytes_of
from ._wire import Wire, fields
from .errors import failure
from .types import Command, CommandResult, Data, Listener


def command_draft(kind: str, command: Command, stdin: Data | None, **options: object) -> Draft:
    action = fields(kind, kind=kind, command=command, **options)
    if stdin is None:
        return Draft(action)
    action["stdin"], upload = outgoing(bytes_of(stdin, f"stdin of {kind}"), f"stdin of {kind}")
    return Draft(action, upload)


def run_command(
    steps: Steps, draft: Draft, key: str | None, on_stdout: Listener | None, on_stderr: Listener | None
) -> Pending[CommandResult]:
    if on_stdout is None and on_stderr is None:
        return steps.complete(draft, key, partial(command_result, steps))
    listeners = {"stdout": on_stdout, "stderr": on_stderr}
    for stream, given in listeners.items():
        if given is not None and not callable(given):
            raise failure("invalid", f"Invalid on_{stream}: expected a function.")

    async def follow(accepted: Wire) -> CommandResult:
        async for chunk in read_output(steps, accepted["number"]):
            if (listener := listeners[chunk.stream]) is not None:
                await call_back(partial(listener, chunk.text, chunk.data))
        return await command_result(steps, await steps.finish(accepted))

    return steps.run(draft, key, follow, prompt=True)
