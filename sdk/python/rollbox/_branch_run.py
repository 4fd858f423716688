"""Makes a plan's moves in a new sandbox, and compares how each step ends with how it did.

Every step has a key made of its recorded number, so making the same moves again runs nothing twice, in whichever
language, and the positions are left to the caller.
"""

import hashlib
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from ._branch_plan import Await, Move, RecordedStep, Start, is_unknown
from ._channel import Channel, Draft, Offer
from ._digest import utf16_order
from ._limits import CHUNK_BYTES, KEY_CHARS
from ._link import now_ms
from ._payloads import Payload, Upload
from ._poll import Poll
from ._results import data_of
from ._values import encode
from ._wire import Wire
from .errors import error_from

KEY_PREFIX = "rollbox-branch/"
Reader = Callable[[Payload], AsyncIterator[bytes]]


def _key_of(step: RecordedStep, left_out: bool) -> str:
    """The recorded key is kept behind the number, for people, in a branch of a branch too."""
    label = step.kind if left_out else re.sub(r"^rollbox-branch/([0-9]+/?)?", "", step.key or "")
    bare = f"{KEY_PREFIX}{step.number}"
    whole = f"{bare}/{label}"
    return whole if label and len(utf16_order(whole)) // 2 <= KEY_CHARS else bare


async def _in_chunks(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held = b""
    async for piece in pieces:
        held += piece
        while len(held) >= CHUNK_BYTES:
            yield held[:CHUNK_BYTES]
            held = held[CHUNK_BYTES:]
    if held:
        yield held


def _outcome_of(end: Wire | None) -> str:
    if end is None:
        return "still running"
    if error := end.get("error"):
        errno = (error.get("details") or {}).get("errno")
        return f"{error['code']} {errno}" if isinstance(errno, str) else str(error["code"])
    result = end.get("result") or {}
    if result.get("kind") != "command":
        return "done"
    if result["outcome"] == "exited":
        return f"exit {result['exitCode']}"
    return f"signaled {result['signal']}" if result["outcome"] == "signaled" else str(result["outcome"])


async def _output_of(end: Wire | None, part: str, read: Reader) -> str:
    result = (end or {}).get("result") or {}
    if result.get("kind") != ("data" if part == "data" else "command"):
        return "nothing"
    digest, size_bytes = hashlib.sha256(), 0
    async for piece in read(result[part]):
        digest.update(piece)
        size_bytes += len(piece)
    # What the output limit dropped can only be compared by its size.
    return f"{int(result.get(f'{part}SizeBytes', size_bytes))} bytes, SHA-256 {digest.hexdigest()}"


@dataclass
class Rerun:
    channel: Channel
    #: Reads a payload of the original.
    read: Reader
    exact: bool
    #: Steps that an earlier worker got accepted. No pause is kept before them.
    steps_done: int
    before_step: Callable[[int], Awaitable[object]]
    #: From a recorded number to the number here.
    _numbers: dict[int, int] = field(default_factory=dict)
    #: Started and not yet awaited, by recorded number.
    _open: dict[int, Wire] = field(default_factory=dict)

    async def differences(self, moves: list[Move]) -> AsyncIterator[Wire]:
        """Raises the platform's errors, so no difference is ever one of them or follows from one."""
        for move in moves:
            if isinstance(move, Start):
                await self._start(move)
            elif difference := await self._await(move):
                await self._require_sound()
                yield difference
        await self._require_sound()

    async def _start(self, move: Start) -> None:
        step, gap_ms, left_out = move
        if step.number > self.steps_done and gap_ms > 0:
            await self.channel.link.pause(gap_ms)
        await self.before_step(step.number)
        draft = self._draft(step, left_out)
        progress = await self.channel.accept(Offer(self.channel, draft, {"key": _key_of(step, left_out)}, 0))
        self._numbers[step.number] = progress["number"]
        if draft.action["kind"] != "remember":
            self._open[step.number] = progress

    def _draft(self, step: RecordedStep, left_out: bool) -> Draft:
        action = step.action
        if left_out:
            return Draft({"kind": "remember"}, None, encode(f"This {step.kind} was not made again."))
        if step.kind == "remember":
            value = data_of(step.end or {})
            return Draft(action, self._upload(value), value)
        if "step" in action:
            action = {**action, "step": self._numbers.get(action["step"], action["step"])}
        return Draft(action, self._upload(action.get("data", action.get("stdin"))))

    def _upload(self, payload: Payload | None) -> Upload | None:
        if payload is None or isinstance(payload, bytes):
            return None
        return Upload(payload["blob"], lambda: _in_chunks(self.read(payload)))

    async def _await(self, move: Await) -> Wire | None:
        step, patience_ms = move
        accepted = self._open[step.number]
        end = await self._end_of(accepted, math.inf if patience_ms is None else patience_ms)
        if end:
            del self._open[step.number]
        if is_unknown(step.end):
            return None
        where = {"step": step.number, "branchStep": accepted["number"]}
        recorded, now = _outcome_of(step.end), _outcome_of(end)
        if recorded != now:
            return {**where, "field": "outcome", "recorded": recorded, "now": now}
        for part in ("stdout", "stderr", "data") if self.exact else ():
            recorded = await _output_of(step.end, part, self.read)
            now = await _output_of(end, part, self.channel.chunks)
            if recorded != now:
                return {**where, "field": part, "recorded": recorded, "now": now}
        return None

    async def _end_of(self, accepted: Wire, patience_ms: float) -> Wire | None:
        """None if it is still running after `patience_ms`."""
        until_ms = now_ms() + patience_ms
        request = {"step": accepted["number"], "wake": True, "token": self.channel.token}
        progress, poll = accepted, Poll(self.channel.link)
        while progress["status"] != "done":
            wait_ms = math.ceil(max(0, min(poll.wait_ms, until_ms - now_ms())))
            progress = await self.channel.ask("wait", {**request, "waitMs": wait_ms})
            if progress["status"] != "done":
                if wait_ms == 0:
                    return None
                await poll.again()
        if is_unknown(progress):
            raise error_from(progress["error"])
        return progress

    async def _require_sound(self) -> None:
        """A server that the platform killed makes its clients fail, before anybody waits for it."""
        for accepted in self._open.values():
            await self._end_of(accepted, 0)
