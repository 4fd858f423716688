"""What uploads and downloads share.

A folder moves as many steps but takes one id: its first step has the call's key or position, and the others
have keys made from that step's number. So a transfer replays, and resumes when retried, beside any other calls.
"""

import asyncio
import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from .errors import failure

T = TypeVar("T")
LocalPath = str | os.PathLike[str]


def part_key(first_step: int, index: int) -> str:
    return f"rollbox-transfer/{first_step}/{index}"


def remote_child(folder: str, name: str) -> str:
    return folder + name if folder.endswith("/") else f"{folder}/{name}"


def check_local_path(path: object, call: str) -> str:
    """Resolved at the time of the call, as the working folder may change."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if isinstance(text, str) and text and "\0" not in text:
        return os.path.abspath(text)
    raise failure("invalid", f"Invalid local path of {call}: expected text that is not empty and has no NUL.")


@contextlib.contextmanager
def local_errors(call: str) -> Iterator[None]:
    """Trouble with this machine's disk is the caller's: never the workload's, whose errors are scored."""
    try:
        yield
    except OSError as error:
        code = "not-found" if error.errno == errno.ENOENT else "invalid"
        name = errno.errorcode.get(error.errno or 0)
        raise failure(code, f"{call} failed on this machine: {error}.", errno=name) from error


async def on_disk(call: str, work: Callable[[], T]) -> T:
    """Runs `work` in a thread, so that a slow disk holds up no other rollout."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        with local_errors(call):
            return await asyncio.shield(running)
    except asyncio.CancelledError:
        # The clean-up that follows must not race with it.
        await asyncio.gather(running, return_exceptions=True)
        raise
