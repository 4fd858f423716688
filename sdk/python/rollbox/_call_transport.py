"""Carries one call to a node and its outcome back, however large either is and whichever node goes away."""

import hashlib
from typing import NamedTuple

from ._limits import CALL_REQUEST_BYTES, CHUNK_BYTES
from ._link import Link, Route, backoff_ms, now_ms, random_id
from ._payloads import check_size
from ._poll import Poll
from ._values import decode, encode
from ._wire import ANY_NODE, Wire
from .errors import RollboxError, error_from, failure, gave_up

#: Each poll carries the request again, so it is longer than a step's first.
_WAIT_FIRST_MS = 4000


class Delivered(NamedTuple):
    outcome: Wire
    replayed: bool


class CallTransport:
    def __init__(self, link: Link, identity: Wire, program: Wire) -> None:
        self._link = link
        self._identity = identity
        self._program = program
        self._request_id = random_id()
        self._encoded = encode(program)
        self._route = Route()
        check_size(len(self._encoded), CALL_REQUEST_BYTES, "call")

    async def deliver(self) -> Delivered:
        """Waits out a node that is overloaded or gone, for `retry_for_ms` from the first such setback."""
        link, setbacks, since_ms = self._link, 0, None
        while True:
            try:
                if delivered := await self._attempt():
                    return delivered
                error = failure("unavailable", "The node that had this call has lost it.")
            except RollboxError as raised:
                if not raised.retryable or gave_up(raised):
                    raise
                error = raised
            if since_ms is None:
                since_ms = now_ms()
            if now_ms() - since_ms >= link.retry_for_ms:
                raise link.give_up(error)
            await link.pause((error.details.get("retryAfterMs") or 0) + backoff_ms(setbacks))
            setbacks += 1
            self._route = Route()

    async def _attempt(self) -> Delivered | None:
        """None if the node has forgotten the call."""
        link, route = self._link, self._route
        is_large = len(self._encoded) > CHUNK_BYTES
        if is_large and not await self._upload():
            return None
        request = {
            **self._identity,
            "requestId": self._request_id,
            "caller": link.caller,
            "program": None if is_large else self._program,
        }
        poll = Poll(link, _WAIT_FIRST_MS)
        while True:
            directed = route.target != ANY_NODE
            reply = await link.ask("call", {**request, "directed": directed, "waitMs": poll.wait_ms}, route)
            if reply["status"] == "done":
                return Delivered(reply["outcome"], reply["replayed"])
            if reply["status"] == "failed":
                raise error_from(reply["error"])
            if reply["status"] == "forgotten":
                return None
            route.target = reply["node"]
            if reply["status"] == "large":
                outcome = await self._download(reply["sizeBytes"], reply["sha256"])
                return None if outcome is None else Delivered(outcome, reply["replayed"])
            await poll.again()

    async def _upload(self) -> bool:
        whole = {"requestId": self._request_id, "sizeBytes": len(self._encoded)}
        for index, at in enumerate(range(0, len(self._encoded), CHUNK_BYTES)):
            request = {**whole, "index": index, "data": self._encoded[at : at + CHUNK_BYTES]}
            reply = await self._link.ask("call-put", request, self._route)
            if reply["forgotten"]:
                return False
            self._route.target = reply["node"]
        return True

    async def _download(self, size_bytes: int, digest: str) -> Wire | None:
        chunks: list[bytes] = []
        while len(chunks) * CHUNK_BYTES < size_bytes:
            request = {"requestId": self._request_id, "index": len(chunks)}
            data = (await self._link.ask("call-get", request, self._route)).get("data")
            if data is None:
                return None
            chunks.append(data)
        encoded = b"".join(chunks)
        # A copy of the request may have run again meanwhile, and its chunks would not fit the first one's.
        return decode(encoded) if hashlib.sha256(encoded).hexdigest() == digest else None
