"""Every error is a `RollboxError`. A newer node may send other codes, so branch on the class."""

import re
from collections.abc import Mapping
from typing import Any, Literal

Blame = Literal["caller", "workload", "platform"]

#: How a node names an option that it refuses.
_OPTION = re.compile(r'(?<=")(?:action|options)\.(\w+)(?=[".])')
_PLATFORM_CODES = {"unavailable", "internal", "outcome-unknown"}


class RollboxError(Exception):
    blame: Blame = "platform"

    def __init__(
        self, message: str, code: str, retryable: bool = False, details: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.retryable = retryable
        #: As the node sent them, so their keys are in camelCase.
        self.details: Mapping[str, Any] = details or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.code, self.retryable, self.details), self.__dict__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.message!r}, code={self.code!r})"


class CallerError(RollboxError):
    """The calling program asked for something wrong."""

    blame: Blame = "caller"


class WorkloadError(RollboxError):
    """What ran in the sandbox caused this. Score it as the model's."""

    blame: Blame = "workload"


class PlatformError(RollboxError):
    """Rollbox or its machines caused this. Never score it as the model's."""


_CLASSES: dict[str, type[RollboxError]] = {"caller": CallerError, "workload": WorkloadError}


def error_from(data: Mapping[str, Any]) -> RollboxError:
    """An error as it is sent and stored."""
    message = str(data.get("message")).replace("ifExists: 'restart' to", 'if_exists="restart" to')
    if data["code"] == "invalid":
        message = _OPTION.sub(lambda found: re.sub("([A-Z])", r"_\1", found[1]).lower(), message)
    kind = _CLASSES.get(data.get("blame", ""), PlatformError)
    return kind(message, data["code"], bool(data.get("retryable")), data.get("details"))


def failure(code: str, message: str, **details: Any) -> RollboxError:
    """An error that the SDK itself finds. Its message gives the facts and the next move."""
    kind = PlatformError if code in _PLATFORM_CODES else CallerError
    return kind(message, code, code == "unavailable", details)


def gave_up(error: BaseException) -> bool:
    """Whether the retries ran out, which says nothing about the request itself."""
    return isinstance(error, RollboxError) and "retriedForMs" in error.details
