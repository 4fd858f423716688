"""The one command of a host sandbox.

Stdin is `{entry, input}`. Stdout gets one report, `{value}` or `{error}`, so the result is in the journal as soon as
the step is. All that the loop prints goes to stderr. The loop runs in a child, so however that ends, its sandboxes
are stopped and its credential is revoked with no trainer present.
"""

import asyncio
import importlib
import inspect
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import Any

from .. import sync
from .._values import plain
from ..errors import PlatformError, RollboxError, failure

#: Below the step's limit on output.
REPORT_BYTES_MAX = 15 * 1024 * 1024
_MESSAGE_CHARS = 4000
_CONNECT_FOR_S, _CLEAN_UP_FOR_S = 600, 60


def _connect(patience_s: float) -> sync.Client:
    """`connect` fails at once, but a node that is restarting must not end a rollout."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return sync.connect(retry_for_ms=patience_s * 1000)
        except PlatformError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _function(entry: str) -> Callable[..., Any]:
    module, name = entry.split(":")
    function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return function


def _leaves(error: BaseException) -> list[BaseException]:
    grouped = getattr(error, "exceptions", None)
    return [leaf for inner in grouped for leaf in _leaves(inner)] if isinstance(grouped, tuple) else [error]


def _failure_report(error: BaseException) -> bytes:
    """Rollbox's own errors keep their blame. Of several, one that must not be scored comes first."""
    known = [
        leaf
        if isinstance(leaf, RollboxError)
        else failure("loop-failed", f"The loop raised {type(leaf).__name__}: {leaf}"[:_MESSAGE_CHARS])
        for leaf in _leaves(error)
    ]
    first = min(known, key=lambda each: ["platform", "caller", "workload"].index(each.blame))
    # The step is recorded, so asking again gives the same.
    data = {"code": first.code, "blame": first.blame, "retryable": False, "message": first.message}
    return json.dumps({"error": {**data, "details": dict(first.details)}}, default=repr).encode()


def _value_report(value: object) -> bytes:
    try:
        report = json.dumps({"value": plain(value, "value")}, ensure_ascii=False, allow_nan=False).encode()
    except (RollboxError, TypeError, ValueError) as error:
        raise failure("loop-failed", f"The loop returned a value that is not JSON: {error}") from None
    if len(report) > REPORT_BYTES_MAX:
        message = (
            f"The loop returned {len(report)} bytes, over the limit of {REPORT_BYTES_MAX}. Use remember()."
        )
        raise failure("loop-failed", message)
    return report


def _run_loop(request: dict[str, Any]) -> bytes:
    try:
        function = _function(request["entry"])
        client = _connect(_CONNECT_FOR_S)
        if inspect.iscoroutinefunction(function):
            return _value_report(asyncio.run(function(client._inner, request["input"])))
        return _value_report(function(client, request["input"]))
    except BaseException as error:
        traceback.print_exc()
        return _failure_report(error)


def _clean_up() -> None:
    with _connect(_CLEAN_UP_FOR_S) as client:
        try:
            for sandbox in client.list(statuses=["creating", "running", "paused"]):
                client.stop(sandbox.name)
        finally:
            if own := client.credentials.self():
                client.credentials.revoke(own.id)


def main() -> None:
    request = json.load(sys.stdin.buffer)
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
    sys.path.insert(1, os.getcwd())
    with tempfile.TemporaryFile() as draft:
        if (child := os.fork()) == 0:
            reports.close()
            draft.write(_run_loop(request))
            draft.flush()
            # Threads that the loop has left must not keep it from ending.
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        draft.seek(0)
        report = draft.read()
    if code != 0 or not report:
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        advice = " It may need a higher limit on memory." if code == -signal.SIGKILL else ""
        report = _failure_report(failure("loop-failed", f"The loop {how} before it returned.{advice}"))
    with reports:
        reports.write(report)
    try:
        _clean_up()
    except RollboxError as error:
        print(f"Left for the trainer to clean up: {error}", file=sys.stderr)
    sys.exit(int(report.startswith(b'{"error"')))
