import contextlib
from collections.abc import Iterator

from ..errors import failure


class Refusal(Exception):
    """What is wrong with a step. `at` adds where the step is."""

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Makes a refusal, or trouble with this machine's disk, the caller's error at a place such as "Dockerfile:3"."""
    try:
        yield
    except Refusal as refusal:
        raise failure(refusal.code, f"{place}: {refusal}", place=place) from None
    except OSError as error:
        code = "not-found" if isinstance(error, FileNotFoundError) else "invalid"
        raise failure(code, f"{place}: {error}.", place=place) from error
