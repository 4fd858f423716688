"""The digest of a plain value, equal to the TypeScript client's. Journals hold these, so it never changes."""

import hashlib
import math
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any


def _number(value: float) -> str:
    """As JavaScript prints it. Both languages choose the shortest digits, but place the point differently."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if value == 0:
        return "0"
    text = repr(value)
    if "e" not in text:
        return text.removesuffix(".0")
    digits, exponent = text.split("e")
    return format(Decimal(text), "f") if -7 < int(exponent) < 21 else f"{digits}e{int(exponent):+d}"


def canonical(value: Any) -> str:
    """JSON with no null fields, and keys in the order of their UTF-16 units. Bytes are `<hex>`."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, bytes):
        return f"<{value.hex()}>"
    if isinstance(value, list):
        return f"[{','.join(map(str if set(map(type, value)) == {int} else canonical, value))}]"
    keys = sorted((key for key in value if value[key] is not None), key=utf16_order)
    return "{" + ",".join(f"{encode_basestring(key)}:{canonical(value[key])}" for key in keys) + "}"


def utf16_order(text: str) -> bytes:
    """A key that sorts text as JavaScript does."""
    return text.encode("utf-16-be", "surrogatepass")


def digest_of(value: Any) -> str:
    """Equal for plain values that are equal: 1 is 1.0, keys have no order, and absent equals None."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()
