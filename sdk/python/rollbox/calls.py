"""What `call` and `call_batch` take and give. docs/calls.md gives the meaning of each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .types import CommandResult, Data, InputResult


@dataclass(frozen=True, slots=True, kw_only=True)
class Language:
    #: Where the code is written.
    file: str
    run: Sequence[str]
    compile: Sequence[str] | None = None
    #: For a Python: `run` is started ahead of time, imports these modules, and is forked for each call.
    preload: Sequence[str] | None = None
    #: The same, for calls whose code imports them.
    preload_if_used: Sequence[str] | None = None


@dataclass(frozen=True, slots=True)
class CallInput:
    stdin: Data | None = None
    args: Sequence[str] | None = None
    #: Compared with stdout, apart from white space at the ends of lines and of the whole.
    expected: Data | None = None


#: A name, or a definition. A dict has the fields of `Language`.
LanguageChoice = str | Language | Mapping[str, Any]
#: Text or bytes alone are the stdin. A dict has the fields of `CallInput`.
BatchInput = Data | CallInput | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class CallResult(InputResult):
    """If compiling failed, nothing ran: the outcome, exit code and signal are the compiler's."""

    #: None if the language has no such step.
    compile: CommandResult | None


@dataclass(frozen=True, slots=True)
class BatchResult:
    #: It compiled, and every result is `ok`.
    ok: bool
    compile: CommandResult | None
    #: In the order of the inputs, as far as they ran.
    results: list[InputResult]
    replayed: bool
