"""What `client.images` takes and gives. docs/images.md and docs/builds.md give the meaning of each field."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class RegistryCredentials:
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class ImageInfo:
    name: str
    #: Its content name. Equal ids are equal images.
    id: str
    layers: list[str]
    env: dict[str, str]
    user: str
    workdir: str
    #: Of its layers in the store, shared ones included.
    size_bytes: int
    saved_at_ms: float


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    change: Literal["added", "changed", "removed"]
    #: What it is now, or was when it was removed.
    type: Literal["file", "directory", "symlink", "other"]
    size_bytes: int
    aspects: list[Literal["type", "content", "mode", "owner"]]


@dataclass(frozen=True, slots=True)
class ImageChanges:
    changes: list[FileChange]
    #: There are more than are listed.
    truncated: bool


@dataclass(frozen=True, slots=True)
class Prefetched:
    node: str
    read_bytes: int


@dataclass(frozen=True, slots=True)
class CollectionReport:
    """What a collection took or, in a dry run, would take."""

    dry_run: bool
    layers: int
    freed_bytes: int
    records: int
    leftovers: int
    kept_layers: int
    kept_bytes: int
    held_layers: int


@dataclass(frozen=True, slots=True)
class BuildResult(ImageInfo):
    #: Of the steps that can change files.
    steps_run: int
    steps_cached: int


@dataclass(frozen=True, slots=True)
class BuildProgress:
    #: A "note" is about something that was accepted, but does not do here what it does in Docker.
    kind: Literal["step", "output", "note"]
    text: str
    #: The rest is for a "step". It counts from 1, and one that is not `cached` is about to run.
    number: int | None = None
    count: int | None = None
    cached: bool | None = None
