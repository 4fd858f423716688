"""Runs the async API for threads that block, on one event loop in a thread of its own."""

import asyncio
import functools
import os
import queue
import selectors
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from .._started import callback_runner, in_background
from ..errors import failure

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

#: By process id.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
#: A forked child keeps its ancestors' loops, unused, because collecting them would close their sockets.
_inherited: list[asyncio.AbstractEventLoop] = []


def _after_fork() -> None:
    _inherited.extend(_loops.values())
    _loops.clear()


os.register_at_fork(after_in_child=_after_fork)


def _loop() -> asyncio.AbstractEventLoop:
    pid = os.getpid()
    if pid not in _loops:
        # Not epoll: a forked child would share its set of sockets, and take them out of it as it exits.
        loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        # No lock, which a fork or a signal handler could find held.
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="rollbox", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def _answer(future: asyncio.Future[Any], outcome: tuple[Any, Exception | None]) -> None:
    if not future.done():
        future.set_result(outcome)


def run(start: Callable[[], Awaitable[T]]) -> T:
    """Awaits `start()` on the loop. Its callbacks run in this thread, and an interrupt here cancels it."""
    loop = _loop()
    if asyncio._get_running_loop() is loop:
        raise failure("invalid", "A blocking call cannot be made from on_progress or from an async callback.")
    inbox: queue.SimpleQueue[asyncio.Task[T] | tuple[Callable[[], Any], asyncio.Future[Any]]] = (
        queue.SimpleQueue()
    )
    tasks: list[asyncio.Task[T]] = []

    async def in_calling_thread(callback: Callable[[], Any]) -> Any:
        future = loop.create_future()
        inbox.put((callback, future))
        value, error = await future
        if error:
            raise error
        return value

    async def work() -> T:
        callback_runner.set(in_calling_thread)
        return await start()

    def begin() -> None:
        tasks.append(in_background(work()))
        tasks[0].add_done_callback(inbox.put)

    try:
        loop.call_soon_threadsafe(begin)
        while isinstance(message := inbox.get(), tuple):
            callback, future = message
            try:
                loop.call_soon_threadsafe(_answer, future, (callback(), None))
            except Exception as error:
                loop.call_soon_threadsafe(_answer, future, (None, error))
    except BaseException:
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        raise
    return message.result()


class Blocking(Generic[T]):
    """The blocking face of an object of the async API."""

    def __init__(self, inner: T) -> None:
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)


def blocking_as(
    method: Callable[Concatenate[Any, P], Awaitable[T]], convert: Callable[[T], U]
) -> Callable[Concatenate[Any, P], U]:
    """The blocking form of a method, with its signature and docstring. `convert` wraps what it gives."""

    @functools.wraps(method, assigned=("__name__", "__qualname__", "__doc__"))
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return convert(run(lambda: method(self._inner, *args, **kwargs)))

    return call


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    return blocking_as(method, lambda value: value)


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    """The blocking form of a method that gives an async iterator."""

    @functools.wraps(method, assigned=("__name__", "__qualname__", "__doc__"))
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._inner, *args, **kwargs)
        while True:
            try:
                yield run(items.__anext__)
            except StopAsyncIteration:
                return

    return call


def connecting(function: Callable[P, Awaitable[T]], convert: Callable[[T], U]) -> Callable[P, U]:
    """The blocking form of a function."""

    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def call(*args: P.args, **kwargs: P.kwargs) -> U:
        return convert(run(lambda: function(*args, **kwargs)))

    call.__module__ = "rollbox.sync"
    return call
