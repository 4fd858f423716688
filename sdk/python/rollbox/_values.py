"""Plain values: those that mean the same in every language once they have been through MessagePack."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgpack

from ._limits import NESTING
from .errors import failure

#: JavaScript's numbers hold no larger integer exactly.
INTEGER_MAX = 2**53 - 1
_SURROGATE = re.compile("[\ud800-\udfff]")
#: How every float64 from 2**17 to 2**65 begins.
_LARGE_FLOAT = re.compile(b"\xcb[\x41-\x43\xc1-\xc3]")


class _NotPlain(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


def _text(value: str) -> str:
    if not value.isascii() and _SURROGATE.search(value):
        raise _NotPlain("the text is not valid Unicode. Use bytes")
    return str.__str__(value)


def _container(value: Any, depth: int) -> Any:
    if depth >= NESTING:
        raise _NotPlain(f"it nests deeper than {NESTING} levels")
    is_map = isinstance(value, Mapping)
    if not is_map:
        # Token ids and log-probabilities come by the ten thousand.
        kinds = set(map(type, value))
        if kinds <= {float} or (kinds == {int} and max(map(abs, value)) <= INTEGER_MAX):
            return list(value)
    copy = {}
    entries: Iterable[tuple[Any, Any]] = value.items() if is_map else enumerate(value)
    for key, inner in entries:
        if is_map and (not isinstance(key, str) or key == "__proto__"):
            raise _NotPlain(f"the key {key!r} cannot be stored. Keys are text")
        try:
            copy[_text(key) if is_map else key] = _plain(inner, depth + 1)
        except _NotPlain as refusal:
            refusal.path.insert(0, str(key))
            raise
    return copy if is_map else list(copy.values())


def _plain(value: Any, depth: int) -> Any:
    if value is None or value is True or value is False:
        return value
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, int):
        if abs(value) > INTEGER_MAX:
            raise _NotPlain("an integer beyond 2**53 - 1 is not exact in every language. Use text")
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, list | tuple | Mapping):
        return _container(value, depth)
    # The scalars and arrays of NumPy and PyTorch, without importing either.
    if hasattr(type(value), "tolist") and type(listed := value.tolist()) is not type(value):
        return _plain(listed, depth)
    raise _NotPlain(
        f"a {type(value).__name__} cannot be stored. Use None, booleans, numbers, text, bytes, lists and dicts"
    )


def plain(value: Any, what: str) -> Any:
    """A deep copy made of built-in types, or `invalid`. `what` names the value in the message."""
    try:
        return _plain(value, 0)
    except _NotPlain as refusal:
        where = f" at {'.'.join(refusal.path)[:200]!r}" if refusal.path else ""
        raise failure("invalid", f"Invalid {what}{where}: {refusal.problem}.") from None


def encode(value: Any) -> bytes:
    """`value` must be plain."""
    data: bytes = msgpack.packb(value)
    return data


def decode(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="replace")


def with_integers(value: Any) -> Any:
    """JavaScript writes an integer that needs over 32 bits as a float. This makes it an integer again."""
    if type(value) is float:
        return int(value) if 2**31 <= abs(value) <= INTEGER_MAX and value.is_integer() else value
    if type(value) is list:
        return [with_integers(inner) for inner in value]
    if type(value) is dict:
        return {key: with_integers(inner) for key, inner in value.items()}
    return value


def decode_value(data: bytes) -> Any:
    """For what a caller stored, in whichever language."""
    return with_integers(decode(data)) if _LARGE_FLOAT.search(data) else decode(data)


def bytes_of(data: object, what: str) -> bytes:
    """A copy, so that the caller may change its own bytes as soon as the call returns."""
    if isinstance(data, str):
        return str.encode(plain(data, what))
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise failure("invalid", f"Invalid {what}: expected text or bytes.")


def text_of(data: bytes) -> str:
    """Never raises: bytes that are no UTF-8 become U+FFFD."""
    return data.decode(errors="replace")
