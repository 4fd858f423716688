"""What `rollouts`, `jobs` and `search` give. docs/sdk.md gives the meaning of each field."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from .errors import Blame
from .types import SandboxInfo

Row = TypeVar("Row")
StepOutcome = Literal["ok", "failed", "signaled", "timed-out", "out-of-memory", "error", "done"]


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    #: The `after` of the next page. None on the last.
    next: str | None


@dataclass(frozen=True, slots=True)
class IndexProgress:
    done: int
    total: int


@dataclass(frozen=True, slots=True)
class RolloutSummary:
    sandbox: SandboxInfo
    reward: float | None
    #: Whose fault the gravest error was.
    blame: Blame | None
    error_code: str | None
    #: Counts of steps.
    timed_out: int
    out_of_memory: int
    truncated: int
    #: How often another worker took it over.
    resumptions: int


@dataclass(frozen=True, slots=True)
class JobSummary:
    #: The label's value. None for the rollouts that lack it.
    value: str | None
    rollouts: int
    live: int
    #: How many have a reward, which the next three are over.
    rewarded: int
    reward_mean: float | None
    reward_min: float | None
    reward_max: float | None
    #: Counts of rollouts.
    blamed: dict[Blame, int]
    timed_out: int
    first_at_ms: float
    last_at_ms: float


@dataclass(frozen=True, slots=True)
class Excerpt:
    before: str
    match: str
    after: str


@dataclass(frozen=True, slots=True)
class StepMatch:
    name: str
    attempt: int
    step: int
    kind: str
    at_ms: float
    #: The beginning of its command, path or key.
    title: str
    #: None while it runs.
    outcome: StepOutcome | None
    exit_code: int | None
    blame: Blame | None
    #: Of its rollout.
    reward: float | None
    excerpt: Excerpt | None
