"""A full VM's keyboard, mouse and serial port. Each call is a step."""

from collections.abc import Sequence
from typing import Literal

from ._channel import Draft
from ._results import data_of
from ._started import Pending
from ._steps import Steps
from ._values import bytes_of, decode_value, text_of
from ._wire import Wire, fields
from .types import Data, SerialOutput

Button = Literal["left", "middle", "right"]


class Keyboard:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def type(self, text: str, *, delay_ms: float | None = None, key: str | None = None) -> Pending[None]:
        """Types printable ASCII, newlines and tabs, as on a US keyboard."""
        action = fields("keyboard.type", kind="keyboard", text=text, delay_ms=delay_ms)
        return self._steps.perform(Draft(action), key)

    def press(
        self, keys: str | Sequence[str], *, delay_ms: float | None = None, key: str | None = None
    ) -> Pending[None]:
        """Presses and releases a key, such as "Enter", or a chord, such as "ctrl+c"; or several in turn."""
        chords = [keys] if isinstance(keys, str) else keys
        action = fields("keyboard.press", kind="keyboard", keys=chords, delay_ms=delay_ms)
        return self._steps.perform(Draft(action), key)


class Mouse:
    """Places are pixels of a screenshot, from its top left corner. `hold` names keys that are down throughout."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def move(self, x: int, y: int, *, hold: str | None = None, key: str | None = None) -> Pending[None]:
        return self._perform("move", key, x=x, y=y, hold=hold)

    def click(
        self, x: int, y: int, *, button: Button | None = None, hold: str | None = None, key: str | None = None
    ) -> Pending[None]:
        return self._perform("click", key, x=x, y=y, button=button, hold=hold)

    def double_click(
        self, x: int, y: int, *, button: Button | None = None, hold: str | None = None, key: str | None = None
    ) -> Pending[None]:
        return self._perform("double-click", key, x=x, y=y, button=button, hold=hold)

    def drag(
        self,
        x: int,
        y: int,
        to_x: int,
        to_y: int,
        *,
        button: Button | None = None,
        hold: str | None = None,
        key: str | None = None,
    ) -> Pending[None]:
        return self._perform("drag", key, x=x, y=y, to_x=to_x, to_y=to_y, button=button, hold=hold)

    def scroll(
        self, x: int, y: int, *, down: int, hold: str | None = None, key: str | None = None
    ) -> Pending[None]:
        """`down` is in clicks of the wheel. Negative is up."""
        return self._perform("scroll", key, x=x, y=y, down=down, hold=hold)

    def _perform(self, gesture: str, key: str | None, **given: object) -> Pending[None]:
        return self._steps.perform(Draft(fields("mouse", kind="mouse", gesture=gesture, **given)), key)


def serial_output(recorded: bytes) -> SerialOutput:
    piece = decode_value(recorded)
    data, offset = piece["data"], piece["offset"]
    return SerialOutput(text_of(data), data, offset, offset + len(data), piece["found"])


class Serial:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def write(self, data: Data, *, timeout_ms: float | None = None, key: str | None = None) -> Pending[None]:
        sent = bytes_of(data, "data of serial.write")
        action = fields("serial.write", kind="serial", write=sent, timeout_ms=timeout_ms)
        return self._steps.perform(Draft(action), key)

    def read(
        self,
        *,
        offset: int | None = None,
        until: str | None = None,
        timeout_ms: float | None = None,
        key: str | None = None,
    ) -> Pending[SerialOutput]:
        """What the machine has sent, from `offset` on. With `until`, it waits for that text and ends with it."""

        async def output(end: Wire) -> SerialOutput:
            return serial_output(await self._steps.fetch(data_of(end)))

        action = fields("serial.read", kind="serial", offset=offset, until=until, timeout_ms=timeout_ms)
        return self._steps.complete(Draft(action), key, output)
