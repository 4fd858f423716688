"""A step that fails is the caller's error: the commands are theirs, and no model is being scored."""

import re

from .._wire import Wire
from ..errors import RollboxError, failure
from ..types import CommandResult

_LINES_SHOWN = 20
_CHARS_SHOWN = 4000
#: What the usual package managers and download tools print when there is no network.
_OFFLINE = re.compile(
    r"could(n't| not) resolve|unable to resolve|failure (resolving|in name resolution)"
    r"|name or service not known|network is unreachable|EAI_AGAIN|ENOTFOUND|no such host|dial (tcp|udp)"
    r"|bad address|dns (lookup )?error|UnknownHost|unable to locate package|temporary error \(try again",
    re.I,
)


def short_text(step: Wire) -> str:
    text: str = step["text"]
    return f"{text[:117]}..." if len(text) > 120 else text


def command_failure(step: Wire, result: CommandResult) -> RollboxError:
    ending = {
        "timed-out": "timed out (see timeout_ms)",
        "out-of-memory": "ran out of memory (see memory_mb)",
        "exited": f"ended with exit code {result.exit_code}",
        "signaled": f"was killed by {result.signal}",
    }[result.outcome]
    output = "\n".join(result.stdout[-_CHARS_SHOWN:].rstrip().split("\n")[-_LINES_SHOWN:])
    lines = [f"{step['place']}: {short_text(step)}: it {ending}."]
    if output:
        lines += [f"  | {line}" for line in output.split("\n")]
    if step["work"]["kind"] == "run" and _OFFLINE.search(result.stdout):
        lines.append(
            "A build has no network but what it is given. Allow the hosts with --network, "
            "or COPY what the step needs."
        )
    details = {"outcome": result.outcome, "exitCode": result.exit_code, "signal": result.signal}
    return failure("build-failed", "\n".join(lines), place=step["place"], output=output, **details)


def workload_failure(step: Wire, error: RollboxError) -> RollboxError:
    message = f"{step['place']}: {short_text(step)}: {error.message}"
    return failure("build-failed", message, place=step["place"], cause=error.code)
