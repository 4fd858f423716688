"""What callers pass in and get back. docs/sdk.md gives the meaning of each field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from .errors import RollboxError

#: A script, or an argv list.
Command = str | Sequence[str]
#: Text goes as UTF-8.
Data = str | bytes | bytearray | memoryview
Labels = Mapping[str, str]
#: Gets every kept byte of its stream once, as text and as it came. What it returns is awaited if it can be.
Listener = Callable[[str, bytes], object]
Backend = Literal["container", "microvm", "vm"]
Priority = Literal["latency-sensitive", "best-effort"]
DeadlineAction = Literal["stop", "pause"]
IfExists = Literal["resume", "fail", "restart"]
FaultKind = Literal["lost", "evicted", "expired", "superseded"]
Outcome = Literal["exited", "signaled", "timed-out", "out-of-memory"]
SandboxStatus = Literal[
    "creating", "running", "paused", "stopped", "restarted", "expired", "evicted", "lost", "failed"
]


class _Allowed(TypedDict):
    allow: Sequence[str]


class NetworkRules(_Allowed, total=False):
    """What a sandbox may reach. docs/network.md lists the kinds of entry."""

    #: Addresses and ranges that "internet" leaves out.
    deny: Sequence[str] | None


@dataclass(frozen=True, slots=True)
class CommandResult:
    #: It exited with 0.
    ok: bool
    outcome: Outcome
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    stdout_raw: bytes = field(repr=False)
    stderr_raw: bytes = field(repr=False)
    stdout_size_bytes: int
    stderr_size_bytes: int
    truncated: bool
    shell_ended: bool
    duration_ms: float
    cpu_ms: float
    cpu_wait_ms: float
    #: The step was accepted before this worker opened the sandbox.
    replayed: bool


@dataclass(frozen=True, slots=True)
class InputResult(CommandResult):
    """`ok` also needs that stdout was what was `expected`."""

    #: Each of `return_files`. None for one that is absent, or no regular file.
    files: dict[str, bytes | None] = field(repr=False)
    #: None without `expected`.
    matched: bool | None


@dataclass(frozen=True, slots=True)
class SerialOutput:
    text: str
    data: bytes = field(repr=False)
    #: Past the one asked for only if the log has dropped the bytes between.
    offset: int
    next_offset: int
    #: The output ends with `until`. False if the time ran out first.
    found: bool


@dataclass(frozen=True, slots=True)
class StepDifference:
    #: The step's number in the original.
    step: int
    #: Its number in the branch, which is the same unless other steps came between.
    branch_step: int
    field: Literal["outcome", "stdout", "stderr", "data"]
    recorded: str
    now: str


@dataclass(frozen=True, slots=True)
class OutputChunk:
    stream: Literal["stdout", "stderr"]
    #: Where `data` begins in its stream. To go on later, ask for `offset + len(data)`.
    offset: int
    data: bytes
    #: `data` as text. A character that two chunks share comes with the second.
    text: str


@dataclass(frozen=True, slots=True)
class FileEntry:
    name: str
    type: Literal["file", "directory", "symlink", "other"]
    size_bytes: int
    mode: int


@dataclass(frozen=True, slots=True)
class Transferred:
    file_count: int
    size_bytes: int
    #: Links and special files in a downloaded folder, which are not copied. Paths in the sandbox.
    skipped: list[str]


@dataclass(frozen=True, slots=True)
class Deadline:
    at_ms: float
    in_ms: float
    action: DeadlineAction


@dataclass(frozen=True, slots=True)
class Measurement:
    at_ms: float
    memory_mb: float
    cache_mb: float
    swap_mb: float
    cpu_ms: float
    #: None unless that was asked for.
    disk_mb: float | None
    disk_total_mb: float | None


@dataclass(frozen=True, slots=True)
class SandboxInfo:
    name: str
    id: str
    attempt: int
    status: SandboxStatus
    node: str
    backend: Backend
    accelerator: Literal["kvm", "emulation"] | None
    image: str
    cpus: float
    memory_mb: int
    labels: dict[str, str]
    annotations: dict[str, Any]
    #: Set for the child of a fork.
    parent: dict[str, Any] | None
    #: Set for a branch.
    origin: dict[str, Any] | None
    deadline: Deadline | None
    step_count: int
    created_at_ms: float
    ended_at_ms: float | None
    #: Why it ended.
    error: RollboxError | None


@dataclass(frozen=True, slots=True)
class SandboxDetails(SandboxInfo):
    #: The latest rules. None if it has no link to the outside.
    network: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class HistoryStep:
    number: int
    #: Its key, or else its position.
    id: str | int
    caller: str
    #: As it is recorded, with the wire's keys.
    action: dict[str, Any]
    accepted_at_ms: float
    finished_at_ms: float | None
    result: CommandResult | None
    #: What a `read`, `list` or `remember` gave, a snapshot's image, or a fork's children.
    value: Any
    error: RollboxError | None


@dataclass(frozen=True, slots=True)
class Trajectory:
    sandbox: SandboxInfo
    #: The journal as it is stored, with the wire's keys and `atMs`.
    events: list[dict[str, Any]]
    #: As `after`, at any later time, it gives what is newer.
    cursor: int
    #: From when to when the node's daemon was down or cut off.
    outages: list[list[float]]
    has_calls: bool


@dataclass(frozen=True, slots=True)
class HistoryCall:
    """A keyed call whose `parent` is the sandbox."""

    key: str
    caller: str
    at_ms: float
    #: As it is recorded, with the wire's keys.
    program: dict[str, Any]
    ok: bool
    compile: CommandResult | None
    results: list[InputResult]


@dataclass(frozen=True, slots=True)
class History:
    sandbox: SandboxInfo
    steps: list[HistoryStep]
    calls: list[HistoryCall]
    events: list[dict[str, Any]]
