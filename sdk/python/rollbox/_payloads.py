"""Bytes on their way to a sandbox: inline when small, and otherwise a blob, in chunks."""

import hashlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from ._limits import CHUNK_BYTES, FILE_BYTES, INLINE_BYTES
from ._wire import Wire
from .errors import failure

#: Bytes, or `{blob, sizeBytes}`.
Payload = bytes | Wire


class Upload(NamedTuple):
    blob: str
    #: From the start each time, in pieces of CHUNK_BYTES.
    chunks: Callable[[], AsyncIterator[bytes]]


def payload_size(payload: Payload) -> int:
    return len(payload) if isinstance(payload, bytes) else int(payload["sizeBytes"])


def check_size(size_bytes: int, bytes_max: int, what: str) -> None:
    if size_bytes > bytes_max:
        message = f"Invalid {what}: it has {size_bytes} bytes, and the limit is {bytes_max}. Split it."
        raise failure("invalid", message)


def outgoing(data: bytes, what: str, bytes_max: int = FILE_BYTES) -> tuple[Payload, Upload | None]:
    if len(data) <= INLINE_BYTES:
        return data, None
    check_size(len(data), bytes_max, what)

    async def chunks() -> AsyncIterator[bytes]:
        for at in range(0, len(data), CHUNK_BYTES):
            yield data[at : at + CHUNK_BYTES]

    blob = hashlib.sha256(data).hexdigest()
    return {"blob": blob, "sizeBytes": len(data)}, Upload(blob, chunks)
