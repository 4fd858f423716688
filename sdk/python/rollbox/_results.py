"""From a step's end on the wire to what its caller gets."""

from ._channel import Channel
from ._payloads import Payload
from ._values import text_of
from ._wire import Wire
from .errors import error_from, failure
from .types import CommandResult


def raise_if_failed(end: Wire) -> None:
    if end.get("error"):
        raise error_from(end["error"])


def result_of(end: Wire, kind: str) -> Wire:
    raise_if_failed(end)
    result: Wire = end.get("result") or {}
    if result.get("kind") != kind:
        raise failure("invalid", f"That step gave no {kind} result. Check its number against history().")
    return result


def data_of(end: Wire) -> Payload:
    data: Payload = result_of(end, "data")["data"]
    return data


async def command_result(channel: Channel, end: Wire) -> CommandResult:
    result = result_of(end, "command")
    stdout, stderr = await channel.fetch(result["stdout"]), await channel.fetch(result["stderr"])
    return result_from(result, stdout, stderr, end.get("replayed", False))


def result_from(result: Wire, stdout: bytes, stderr: bytes, replayed: bool) -> CommandResult:
    return CommandResult(
        ok=result["outcome"] == "exited" and result["exitCode"] == 0,
        outcome=result["outcome"],
        exit_code=result.get("exitCode"),
        signal=result.get("signal"),
        stdout=text_of(stdout),
        stderr=text_of(stderr),
        stdout_raw=stdout,
        stderr_raw=stderr,
        stdout_size_bytes=int(result["stdoutSizeBytes"]),
        stderr_size_bytes=int(result["stderrSizeBytes"]),
        truncated=result["truncated"],
        shell_ended=result["shellEnded"],
        duration_ms=result["durationMs"],
        cpu_ms=result["cpuMs"],
        cpu_wait_ms=result["cpuWaitMs"],
        replayed=replayed,
    )
