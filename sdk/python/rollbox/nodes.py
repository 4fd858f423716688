"""What `status` and `usage` give."""

from dataclasses import dataclass
from typing import Literal

from .types import Backend, Priority


@dataclass(frozen=True)
class CallLoad:
    running: int
    running_max: int
    waiting: int
    cells: int


@dataclass(frozen=True)
class NodeReport:
    node: str
    boot: str
    state: Literal["recovering", "serving", "draining"]
    backends: list[Backend]
    sandboxes: int
    sandboxes_max: int
    starting: int
    starting_max: int
    calls: CallLoad | None
    memory_total_mb: float
    memory_available_mb: float
    memory_headroom_mb: float
    swap_total_mb: float
    swap_free_mb: float
    disk_total_mb: float | None
    disk_free_mb: float | None
    disk_headroom_mb: float | None
    growing: int
    growth_mb: float
    memory_asked_mb: float
    memory_asked_max_mb: float | None
    cpus_asked: float
    cpus_asked_max: float | None
    cpus: float
    load: float


@dataclass(frozen=True)
class NodeInfo(NodeReport):
    #: Time since the answering node last heard from it.
    silent_ms: float


@dataclass(frozen=True)
class ClusterStatus:
    #: The one that answered.
    node: str
    nodes: list[NodeInfo]
    #: The fullest stream's share of its limit, from 0 to 1.
    store_used: float


@dataclass(frozen=True)
class Use:
    memory_mb: float
    cache_mb: float
    swap_mb: float
    cpu_ms: float


@dataclass(frozen=True)
class Asked:
    cpus: float
    memory_mb: int


@dataclass(frozen=True)
class SandboxUsage:
    name: str
    id: str
    activity: Literal["creating", "busy", "held", "idle", "paused"]
    priority: Priority
    asked: Asked
    used: Use
    reclaimed: str | None


@dataclass(frozen=True)
class Tally:
    """Counts since the node's daemon started."""

    events: dict[str, int]
    steps: dict[str, int]
    endings: dict[str, int]
    calls: dict[str, int] | None
    reclaimed_mb: dict[str, float]


@dataclass(frozen=True)
class NodeUsage:
    report: NodeReport
    tally: Tally
    used: Use
    activities: dict[str, int]
    sandboxes: list[SandboxUsage]
