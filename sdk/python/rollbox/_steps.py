"""Gives steps their ids, so that a step runs once however its replies and its caller's retries fall.

Unkeyed calls take turns, in the order in which they were called, not awaited. A turn lasts until the step is
accepted, and so has the next position, or is refused, and so has none. If the retries run out before either is
known, the step stays in doubt at that position, and the next turn settles it first.
"""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ._channel import Channel, Draft, Offer
from ._digest import digest_of
from ._link import Link, random_id
from ._poll import WAIT_FIRST_MS
from ._results import raise_if_failed
from ._started import Pending, Started, in_background
from ._values import plain
from ._wire import Wire
from .errors import RollboxError, failure, gave_up

T = TypeVar("T")
#: A function is called in the step's turn, so slow preparation cannot change the order.
Drafted = Draft | Callable[[], Awaitable[Draft]]


@dataclass(eq=False, slots=True)
class _Call:
    """An unkeyed call, together with its caller's retries of it."""

    draft: Draft
    #: Held while the step is accepted or in doubt.
    id: Wire | None = None
    accepted: bool = False


@dataclass(slots=True)
class _Turn:
    draft: Drafted
    prompt: bool
    #: Cancelled if the caller has stopped waiting.
    accepted: asyncio.Future[Wire]
    failed_before: tuple[_Call, ...]
    outage_before: RollboxError | None
    call: _Call | None = None


def check_key(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise failure("invalid", "Invalid key: expected text that is not empty.")
    return str(plain(key, "key"))


async def _nothing(_end: Wire) -> None:
    pass


class Steps(Channel):
    def __init__(self, link: Link, name: str, id: str, node: str, token: str | None) -> None:
        super().__init__(link, name, id, node, token)
        self._next_position = 1
        self._begin()

    def _begin(self) -> None:
        self._pid = os.getpid()
        #: Its first has the turn. None if there is no line.
        self._line: deque[_Turn] | None = None
        self._offer: Offer | None = None
        self._doubted: _Call | None = None
        #: Calls whose retries ran out, since the last call that was no retry of one.
        self._failed: tuple[_Call, ...] = ()
        #: Why a turn last ended without an answer.
        self._outage: RollboxError | None = None

    def as_copy(self, next_position: int = 1) -> "Steps":
        """Others may hold this token too. Under a caller of its own, the node refuses it their positions."""
        self._begin()
        self._next_position = next_position
        self.caller = f"{self.link.caller[:120]}/{random_id()[:12]}"
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Steps, (self.link, self.name, self.id, self.route.node, self.token), self._next_position

    def __setstate__(self, next_position: int) -> None:
        self.as_copy(next_position)

    def run(
        self, draft: Drafted, key: str | None, finish: Callable[[Wire], Awaitable[T]], prompt: bool = False
    ) -> Started[T]:
        """Gets a step accepted, then lets `finish` turn that reply into the call's value.

        With `prompt`, the node answers as soon as it has accepted the step.
        """
        if self._pid != os.getpid():
            self.as_copy(self._next_position)
        if key is not None:
            accepted = in_background(self._place_keyed(draft, check_key(key), prompt))
            return Started(accepted, self._result(accepted, finish, None))
        turn = _Turn(draft, prompt, asyncio.get_running_loop().create_future(), self._failed, self._outage)
        if self._line is None:
            self._line = deque()
            in_background(self._serve(self._line))
        elif self._line and self._line[0].accepted.get_loop() is not turn.accepted.get_loop():
            message = (
                f'The handle of "{self.name}" is in use on another event loop. Threads need rollbox.sync.'
            )
            raise failure("invalid", message)
        self._line.append(turn)
        if self._offer:
            self._offer.hurry()
        return Started(turn.accepted, self._result(turn.accepted, finish, turn))

    def complete(self, draft: Drafted, key: str | None, read: Callable[[Wire], Awaitable[T]]) -> Started[T]:
        """Runs a step to its end, and raises its error."""

        async def finish(accepted: Wire) -> T:
            end = await self.finish(accepted)
            raise_if_failed(end)
            return await read(end)

        return self.run(draft, key, finish)

    def perform(self, draft: Drafted, key: str | None) -> Pending[None]:
        """For a step that gives nothing back."""
        return self.complete(draft, key, _nothing)

    async def _result(
        self, accepted: Awaitable[Wire], finish: Callable[[Wire], Awaitable[T]], turn: _Turn | None
    ) -> T:
        try:
            return await finish(await accepted)
        except RollboxError as error:
            if turn and turn.call and gave_up(error):
                self._failed += (turn.call,)
            raise

    async def _place_keyed(self, drafted: Drafted, key: str, prompt: bool) -> Wire:
        draft = drafted if isinstance(drafted, Draft) else await drafted()
        return await self.accept(Offer(self, draft, {"key": key}, 0 if prompt else WAIT_FIRST_MS))

    async def _serve(self, line: deque[_Turn]) -> None:
        """A task of its own, because a step that was sent must be seen through though its caller is cancelled."""
        try:
            while line:
                turn = line[0]
                try:
                    progress = await self._take_turn(turn, line)
                    if progress and not turn.accepted.done():
                        turn.accepted.set_result(progress)
                except Exception as error:
                    if not turn.accepted.done():
                        turn.accepted.set_exception(error)
                line.popleft()
        finally:
            self._line = None
            for turn in line:
                turn.accepted.cancel()

    async def _take_turn(self, turn: _Turn, line: deque[_Turn]) -> Wire | None:
        if turn.accepted.cancelled():
            return None
        draft = turn.draft if isinstance(turn.draft, Draft) else await turn.draft()
        if turn.accepted.cancelled():
            return None
        call = turn.call = self._recognise(draft, turn.failed_before)
        # Calls that stood in line during an outage fail with it. Going on would settle the step in doubt behind
        # its caller's back, whose retry would then run it a second time.
        if self._outage and self._outage is not turn.outage_before:
            raise self._outage
        if not call.id:
            await self._settle_doubt()
        if turn.accepted.cancelled():
            return None
        return await self._place(call, 0 if turn.prompt or len(line) > 1 else WAIT_FIRST_MS)

    def _recognise(self, draft: Draft, failed_before: tuple[_Call, ...]) -> _Call:
        """A call is a retry if it repeats one that had failed when it was made. Any other ends those chances."""
        if failed_before:
            digest = digest_of(draft.action)
            for call in failed_before:
                if call in self._failed and digest_of(call.draft.action) == digest:
                    self._failed = tuple(other for other in self._failed if other is not call)
                    call.draft = draft
                    return call
            self._failed = tuple(other for other in self._failed if other not in failed_before)
        return _Call(draft)

    async def _settle_doubt(self) -> None:
        if not self._doubted:
            return
        try:
            await self._place(self._doubted, 0)
        except Exception as error:
            # A refusal settles it too, and its own caller has had an error already.
            if gave_up(error):
                raise

    async def _place(self, call: _Call, wait_ms: int) -> Wire:
        if not call.id:
            attached = self.token is None
            call.id = (
                {"key": random_id()} if attached else {"position": self._next_position, "exclusive": True}
            )
        offer = self._offer = Offer(self, call.draft, call.id, wait_ms)
        try:
            progress = await self.accept(offer)
        except asyncio.CancelledError:
            # The event loop is ending, and the handle may be used on another.
            if not call.accepted:
                self._doubted = call
            raise
        except Exception as error:
            if isinstance(error, RollboxError) and gave_up(error):
                self._outage = error
            if not call.accepted:
                in_doubt = gave_up(error) and (offer.in_doubt or self._doubted is call)
                self._doubted = call if in_doubt else None
                if not in_doubt:
                    call.id = None
            raise
        finally:
            self._offer = None
        if not call.accepted:
            call.accepted = True
            self._next_position += 1
            self._doubted = None
        return progress
