"""What both adapters take and give."""

import signal
from typing import Any

from pydantic import BaseModel, ConfigDict

from ..types import Backend, CommandResult, Priority


class SandboxOptions(BaseModel):
    """Those of `client.sandbox`. Frameworks write them to their logs, so none is a secret."""

    model_config = ConfigDict(extra="forbid")

    project: str | None = None
    image: str = "base"
    backend: Backend | None = None
    layers: list[str] | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    disk_mb: int | None = None
    processes_max: int | None = None
    priority: Priority | None = None
    idle_timeout_ms: int | None = None
    network: dict[str, list[str]] | None = None
    env: dict[str, str] = {}
    labels: dict[str, str] = {}

    def for_sandbox(self, **labels: str) -> dict[str, Any]:
        given = self.model_dump(include=set(SandboxOptions.model_fields) - {"project"})
        return {**given, "labels": {**labels, **self.labels}}


def return_code(result: CommandResult) -> int:
    """As a shell would give it."""
    if result.exit_code is not None:
        return result.exit_code
    name = result.signal or "SIGKILL"
    # A real-time signal has only a number.
    return 128 + (
        signal.Signals[name] if name in signal.Signals.__members__ else int(name.removeprefix("SIG"))
    )
