"""Between Python's spelling and the wire's."""

import dataclasses
import re
import types
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from ._values import plain, with_integers
from .errors import RollboxError, error_from, failure

T = TypeVar("T")
#: A request, a reply or a part of one, with the wire's own keys.
Wire = dict[str, Any]

ANY_NODE = "any"
ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


@cache
def camel(name: str) -> str:
    first, *rest = name.rstrip("_").split("_")
    return first + "".join(word.capitalize() for word in rest)


def fields(call: str, /, **given: Any) -> Wire:
    """Copies a call's arguments under the wire's names, without those that are None. The node checks them."""
    copied = plain(
        {name: value for name, value in given.items() if value is not None}, f"arguments of {call}"
    )
    return {camel(name): value for name, value in copied.items()}


def check_id(value: object, what: str) -> str:
    """For a word that goes into a subject."""
    if isinstance(value, str) and ID_PATTERN.fullmatch(value):
        return value
    raise failure("invalid", f'Invalid {what}: must be 1 to 64 letters, digits, "-" or "_".')


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType) and len(arguments) == 2 and arguments[1] is type(None):
        return _reader(arguments[0])
    if origin is list:
        read = _reader(arguments[0])
        return lambda items: [read(item) for item in items]
    if hint is RollboxError:
        return error_from
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        parts = [(name, camel(name), _reader(inner)) for name, inner in get_type_hints(hint).items()]
        return lambda data: hint(
            **{name: None if data.get(key) is None else read(data[key]) for name, key, read in parts}
        )
    return with_integers


def from_wire(kind: type[T], data: Mapping[str, Any]) -> T:
    """Fills a dataclass, nested ones too. Fields that it lacks are ignored, and absent ones are None."""
    hint: Any = kind
    value: T = _reader(hint)(data)
    return value
