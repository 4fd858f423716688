"""This package and its dependencies as one zip that Python runs, for a sandbox that can install nothing.

It is made of what this process has installed. Compiled modules stay out: msgpack has a fallback in Python.
"""

import functools
import io
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from typing import Any

#: Each package, the distribution whose licence goes with it, and the folders that a loop cannot use.
_PACKAGES = [("rollbox", None, {"adapters"}), ("nats", "nats-py", {"micro"}), ("msgpack", "msgpack", set())]
_MAIN = b"from rollbox.hosted._runner import main\n\nmain()\n"


def _sources(folder: Any, path: str, left_out: set[str]) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.name.endswith(".py"):
            yield f"{path}/{entry.name}", entry.read_bytes()
        elif entry.is_dir() and entry.name not in left_out:
            yield from _sources(entry, f"{path}/{entry.name}", left_out)


def _notices(distribution: str) -> Iterator[tuple[str, bytes]]:
    found = next(iter(metadata.distributions(name=distribution)), None)
    for file in (found and found.files) or []:
        if file.parts[0].endswith(".dist-info") and file.name.startswith(("LICENSE", "COPYING", "NOTICE")):
            yield f"licenses/{distribution}/{file.name}", file.read_binary()


@functools.cache
def client_zip() -> bytes:
    """The same sources give the same bytes."""
    files = {"__main__.py": _MAIN}
    for package, distribution, left_out in _PACKAGES:
        files.update(_sources(resources.files(package), package, left_out))
        if distribution:
            files.update(_notices(distribution))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()
