from ._link import Link, backoff_ms, now_ms

WAIT_FIRST_MS = 1000
_WAIT_MAX_MS = 10_000


class Poll:
    """The pace of a long poll. Short waits notice a lost message soon; long ones keep a slow command cheap."""

    def __init__(self, link: Link, wait_ms: int = WAIT_FIRST_MS, wait_max_ms: int = _WAIT_MAX_MS) -> None:
        self.wait_ms = wait_ms
        self._link = link
        self._wait_max_ms = wait_max_ms
        self._asked_at_ms = now_ms()
        self._early_answers = 0

    async def again(self) -> None:
        """Call after "not yet". A node that keeps answering so at once is not asked in a tight loop."""
        if now_ms() - self._asked_at_ms >= self.wait_ms / 2:
            self._early_answers = 0
            self.wait_ms = min(2 * self.wait_ms, self._wait_max_ms)
        else:
            self._early_answers += 1
            if self._early_answers > 1:
                await self._link.pause(backoff_ms(self._early_answers - 2))
        self._asked_at_ms = now_ms()
