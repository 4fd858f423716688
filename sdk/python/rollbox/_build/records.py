"""The stream from which the guest's `--unpack` puts files in place. docs/guest.md has the format."""

import math
import posixpath
from typing import NamedTuple

END = b"end\n"
READ_BYTES = 256 * 1024
_KINDS = {
    "file": "f",
    # Goes into `path`, under the name `other`, if that is a folder.
    "file-or-into": "F",
    "folder": "d",
    "folder-if-missing": "D",
    "symlink": "s",
    "hard-link": "h",
    "pipe": "p",
}


class Entry(NamedTuple):
    kind: str
    #: Absolute, in the sandbox.
    path: str
    #: A link's target.
    other: str = ""
    mode: int = 0
    modified_at_s: float = 0
    size_bytes: int = 0
    #: None: the owner that the command names.
    ids: tuple[int, int] | None = None


def record_of(entry: Entry) -> bytes:
    """`size_bytes` of content follow it."""
    path, other = entry.path.encode(errors="surrogateescape"), entry.other.encode(errors="surrogateescape")
    numbers = *(entry.ids or (-1, -1)), math.floor(entry.modified_at_s), len(path), len(other), entry.size_bytes
    return f"{_KINDS[entry.kind]} {entry.mode & 0o7777:o} {' '.join(map(str, numbers))}\n".encode() + path + other


def inside(folder: str, name: str) -> str:
    """An absolute path without a final slash. No `name` leads out of the folder."""
    below = posixpath.normpath(f"/{name}")
    return "/" + posixpath.normpath(f"/{folder}/{below}").lstrip("/")
