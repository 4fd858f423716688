"""A value that is made once, recorded, and from then on only looked up."""

from collections.abc import Callable
from typing import Any

from ._channel import Channel, Draft, Offer
from ._digest import digest_of
from ._limits import REMEMBERED_BYTES
from ._payloads import outgoing
from ._poll import WAIT_FIRST_MS
from ._results import data_of
from ._started import Pending, call_back
from ._steps import check_key
from ._values import decode_value, encode, plain
from .errors import failure


async def _look_up_or_record(channel: Channel, key: str, digest: str | None, make: Callable[[], Any]) -> Any:
    action = {"kind": "remember", "inputs": digest}
    progress = await channel.send(Offer(channel, Draft(action), {"key": key}, WAIT_FIRST_MS))
    if progress["status"] == "absent":
        what = f"value of remember({key!r})"
        payload, upload = outgoing(encode(plain(await call_back(make), what)), what, REMEMBERED_BYTES)
        progress = await channel.accept(
            Offer(channel, Draft(action, upload, payload), {"key": key}, WAIT_FIRST_MS)
        )
    # What the journal holds is the truth, even now: another writer may have been first.
    return decode_value(await channel.fetch(data_of(await channel.finish(progress))))


def remember(
    channel: Channel, used_keys: set[str], key: str, make: Callable[[], Any], inputs: object
) -> Pending[Any]:
    """`used_keys` holds the handle's keys whose calls are under way or have returned."""
    key = check_key(key)
    if not callable(make):
        message = (
            "Invalid make of remember: expected a function, such as lambda: policy(prompt), not its result."
        )
        raise failure("invalid", message)
    digest = None if inputs is None else digest_of(plain(inputs, "inputs of remember"))

    async def once() -> Any:
        if key in used_keys:
            raise failure(
                "invalid",
                f"remember({key!r}) was called on this handle before, and would give the same value again. "
                "Give each call its own key, such as one with the turn's number.",
            )
        used_keys.add(key)
        try:
            return await _look_up_or_record(channel, key, digest, make)
        except BaseException:
            used_keys.discard(key)
            raise

    return once()
