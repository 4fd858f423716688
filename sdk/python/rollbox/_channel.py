"""Requests about one attempt of one sandbox, sent to the node that is thought to own it."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from ._limits import CHUNK_BYTES
from ._link import Copies, Link, Route, backoff_ms, now_ms
from ._payloads import Payload, Upload, payload_size
from ._poll import Poll
from ._read_ahead import ReadAhead
from ._wire import Wire
from .errors import RollboxError, failure

#: Tried even if they take longer than `retry_for_ms`, as one large upload may.
_UPLOADS_MIN = 3


class Draft(NamedTuple):
    """A step that lacks only an id."""

    action: Wire
    #: The content of the blob that the action or the value names, if either does.
    upload: Upload | None = None
    value: Payload | None = None


class Offer(Copies):
    """A step on its way to being accepted."""

    def __init__(self, channel: "Channel", draft: Draft, step_id: Wire, wait_ms: int) -> None:
        self.draft = draft
        self.request: Wire = {
            "name": channel.name,
            "id": channel.id,
            "token": channel.token,
            "caller": channel.caller,
            **step_id,
            "action": draft.action,
            "waitMs": wait_ms,
        }
        if draft.value is not None:
            self.request["value"] = draft.value

    def hurry(self) -> None:
        """Asks to hear of the acceptance now, rather than with the result."""
        if self.request["waitMs"] != 0:
            self.request["waitMs"] = 0
            self.resend()


class Channel:
    def __init__(self, link: Link, name: str, id: str, node: str, token: str | None = None) -> None:
        self.link = link
        self.name = name
        self.id = id
        #: None for a caller that has attached.
        self.token = token
        self.route = Route(node, node)
        self.caller = link.caller
        self.read_ahead: ReadAhead | None = None

    async def ask(self, operation: str, request: Wire) -> Wire:
        request = {"name": self.name, "id": self.id, **request}
        return await self.link.ask(operation, request, self.route, patient=True)

    async def send(self, offer: Offer) -> Wire:
        """Gets a step accepted or refused, unless its end has been read ahead."""
        if self.read_ahead:
            return await self.read_ahead.answer(offer.request, self.route, lambda: self._deliver(offer))
        return await self._deliver(offer)

    async def _deliver(self, offer: Offer) -> Wire:
        """Its blob goes only if the node lacks it."""
        link, upload = self.link, offer.draft.upload
        start_ms = now_ms()
        uploads = 0
        while True:
            try:
                return await link.ask("step", offer.request, self.route, patient=True, copies=offer)
            except RollboxError as error:
                if error.code != "blob-missing" or not upload:
                    raise
            # A daemon that restarts forgets what was uploaded to it.
            if uploads >= _UPLOADS_MIN and now_ms() - start_ms >= link.retry_for_ms:
                raise link.give_up(failure("unavailable", "The node keeps losing what is uploaded to it."))
            if uploads > 0:
                await link.pause(backoff_ms(uploads))
            index = 0
            async for data in upload.chunks():
                await self.ask("blob-put", {"blob": upload.blob, "index": index, "data": data})
                index += 1
            uploads += 1

    async def accept(self, offer: Offer) -> Wire:
        """Like `send`, for any step but the look-up of a `remember`."""
        reply = await self.send(offer)
        if reply["status"] == "absent":
            raise failure("internal", f'The node neither accepted nor refused a step of "{self.name}".')
        return reply

    async def finish(self, accepted: Wire) -> Wire:
        """Waits for the end of a step that was accepted."""
        if accepted["status"] == "done":
            return accepted
        # Only the reply to the step itself knows which worker asks.
        return {**await self.wait(accepted["number"]), "replayed": accepted["replayed"]}

    async def wait(self, step: int, wake: bool = False) -> Wire:
        """With `wake`, a sandbox that is paused now is woken. One that is paused during the wait stays so."""
        if wake:
            progress = await self.ask("wait", {"step": step, "waitMs": 0, "wake": True, "token": self.token})
            if progress["status"] == "done":
                return progress
        poll = Poll(self.link)
        while True:
            progress = await self.ask("wait", {"step": step, "waitMs": poll.wait_ms})
            if progress["status"] == "done":
                return progress
            await poll.again()

    async def chunks(self, payload: Payload) -> AsyncIterator[bytes]:
        if isinstance(payload, bytes):
            yield payload
            return
        blob, size_bytes = payload["blob"], payload_size(payload)
        for index, at in enumerate(range(0, size_bytes, CHUNK_BYTES)):
            data = (await self.ask("blob-get", {"blob": blob, "index": index}))["data"]
            due_bytes = min(CHUNK_BYTES, size_bytes - at)
            if len(data) != due_bytes:
                raise failure(
                    "internal",
                    f'Stored data of "{self.name}" is damaged: '
                    f"chunk {index} of {blob} has {len(data)} bytes, not {due_bytes}.",
                )
            yield data

    async def fetch(self, payload: Payload) -> bytes:
        if isinstance(payload, bytes):
            return payload
        return b"".join([chunk async for chunk in self.chunks(payload)])
