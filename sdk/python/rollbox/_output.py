"""Live output, pulled by offset: a reader that stops costs nothing, and one that comes back misses nothing."""

import codecs
from collections.abc import AsyncIterator
from typing import Literal

from ._channel import Channel
from ._poll import Poll
from ._wire import Wire
from .types import OutputChunk


class StreamReader:
    def __init__(self, stream: Literal["stdout", "stderr"], offset: int) -> None:
        self.stream = stream
        self.offset = offset
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, piece: Wire, last: bool) -> OutputChunk | None:
        start = int(piece["offset"])
        data = piece["data"][max(0, self.offset - start) :]
        offset = max(self.offset, start)
        # Half a character before bytes that were dropped must not join what comes after them.
        text = self._decoder.decode(b"", True) if offset > self.offset else ""
        text += self._decoder.decode(data, last)
        self.offset = offset + len(data)
        return OutputChunk(self.stream, offset, data, text) if data or text else None


async def read_output(
    channel: Channel, step: int, stdout_offset: int = 0, stderr_offset: int = 0
) -> AsyncIterator[OutputChunk]:
    stdout, stderr = StreamReader("stdout", stdout_offset), StreamReader("stderr", stderr_offset)
    poll = Poll(channel.link)
    while True:
        before = stdout.offset, stderr.offset
        request = {"step": step, "stdoutOffset": before[0], "stderrOffset": before[1], "waitMs": poll.wait_ms}
        reply = await channel.ask("output", request)
        for reader in stdout, stderr:
            if chunk := reader.take(reply[reader.stream], reply["ended"]):
                yield chunk
        if reply["ended"]:
            return
        if (stdout.offset, stderr.offset) == before:
            await poll.again()
        else:
            poll = Poll(channel.link)
