"""What `client.projects` gives. docs/projects.md has the meaning of each field."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Quota:
    """None: no limit."""

    sandboxes: int | None
    cpus: float | None
    memory_mb: int | None
    creations_per_second: float | None
    sub_projects: int | None


@dataclass(frozen=True, slots=True)
class ProjectUse:
    """By a project and all below it. Sandboxes are counted only under a quota, and are None elsewhere."""

    sandboxes: int | None
    cpus: float | None
    memory_mb: int | None
    sub_projects: int


@dataclass(frozen=True, slots=True)
class ProjectInfo:
    #: For `connect(project=...)`.
    id: str
    name: str
    #: None for the root.
    parent: str | None
    #: Tells it from an earlier project of the same id. None if it has no record, as the root has none.
    uid: str | None
    created_at_ms: int | None
    expires_at_ms: int | None
    #: It is being deleted.
    closing: bool
    quota: Quota
    used: ProjectUse
    #: What it could still use or hand on, by its own quota and those above.
    available: Quota
    #: The most network that its sandboxes may have. None: whatever the projects above it may give.
    allow: list[str] | None = None
