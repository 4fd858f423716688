"""Work that begins when it is called. A coroutine begins only when the event loop gets to it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

#: A call that has its place in line already. Await it, or make a task of it, as with any coroutine.
Pending = Coroutine[Any, Any, T]

#: Set by the blocking API, which runs callbacks in the thread that made the call.
callback_runner: ContextVar[Callable[[Callable[[], Any]], Awaitable[Any]] | None] = ContextVar(
    "rollbox_callback_runner", default=None
)

#: The event loop holds its tasks only weakly.
_background: set[asyncio.Task[Any]] = set()


def _forget(task: asyncio.Task[Any]) -> None:
    _background.discard(task)
    if not task.cancelled():
        task.exception()


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that runs to its end whether or not anyone waits, and may fail unheard."""
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_forget)
    return task


async def call_back(callback: Callable[[], Any]) -> Any:
    """Runs a function of the caller's, and awaits what it returns if that can be awaited."""
    runner = callback_runner.get()
    value = await runner(callback) if runner else callback()
    return await value if inspect.isawaitable(value) else value


class Started(Coroutine[Any, Any, T]):
    """`rest`, which begins by awaiting `first`. Cancelling it cancels `first`, even before `rest` has begun."""

    __slots__ = ("_first", "_rest")

    def __init__(self, first: asyncio.Future[Any], rest: Coroutine[Any, Any, T]) -> None:
        self._first = first
        self._rest = rest

    def then(self, rest: Coroutine[Any, Any, U]) -> "Started[U]":
        """For a `rest` that begins by awaiting this one."""
        return Started(self._first, rest)

    def __await__(self) -> Generator[Any, None, T]:
        return self._rest.__await__()

    def send(self, value: Any) -> Any:
        return self._rest.send(value)

    def throw(self, *error: Any) -> Any:
        self._first.cancel()
        return self._rest.throw(*error)

    def close(self) -> None:
        self._first.cancel()
        self._rest.close()
