"""A download is built under another name beside its target, and moved into place only when it is whole.

The workload chooses what a folder holds, so no name from it may lead out of the target, and no link is made.
"""

import itertools
import os
import re
import tempfile
from functools import partial

from ._channel import Draft
from ._limits import PATH_BYTES
from ._payloads import Payload, payload_size
from ._results import data_of
from ._steps import Steps
from ._transfer import local_errors, on_disk, part_key, remote_child
from ._values import decode
from ._wire import Wire
from .errors import failure
from .types import Transferred

_CALL = "files.download"


def _is_plain_name(name: str) -> bool:
    """A name that was no UTF-8 arrives with U+FFFD in it, and cannot be asked for."""
    return name not in ("", ".", "..") and not re.search("[/\0\ufffd]", name)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _move_into(source: str, target: str) -> None:
    """Files replace those of the same name; folders merge."""
    moves = [(source, target)]
    while moves:
        source, target = moves.pop()
        if _is_folder(source) and _is_folder(target):
            moves += [(os.path.join(source, name), os.path.join(target, name)) for name in os.listdir(source)]
        else:
            os.replace(source, target)


def _remove(folder: str) -> None:
    """Like all walks here, without recursion: the workload may nest folders deeper than Python's stack."""
    folders = [folder]
    for each in folders:
        for entry in list(os.scandir(each)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                os.unlink(entry.path)
    for each in reversed(folders):
        os.rmdir(each)


def _code(end: Wire) -> str | None:
    return end["error"]["code"] if end.get("error") else None


class _Download:
    def __init__(self, steps: Steps, first_step: int) -> None:
        self._steps = steps
        self._keys = (part_key(first_step, index) for index in itertools.count())
        self.file_count = self.size_bytes = 0
        self.skipped: list[str] = []

    async def part(self, kind: str, path: str) -> Wire:
        return await self._steps.run(
            Draft({"kind": kind, "path": path}), next(self._keys), self._steps.finish
        )

    async def save_file(self, content: Payload, local: str, mode: int) -> None:
        with open(local, "xb", opener=partial(os.open, mode=mode)) as file:
            async for chunk in self._steps.chunks(content):
                await on_disk(_CALL, partial(file.write, chunk))
        self.file_count += 1
        self.size_bytes += payload_size(content)

    async def save_folder(self, listing: Payload, remote: str, local: str) -> None:
        """Depth first and in the listing's order, which fixes each part's key."""
        waiting: list[tuple[Wire, str, str]] = []

        async def enter(listing: Payload, remote: str, local: str) -> None:
            os.mkdir(local)
            waiting.extend(
                (entry, remote, local) for entry in reversed(decode(await self._steps.fetch(listing)))
            )

        await enter(listing, remote, local)
        while waiting:
            entry, remote, local = waiting.pop()
            path, target = remote_child(remote, entry["name"]), os.path.join(local, entry["name"])
            reachable = _is_plain_name(entry["name"]) and len(path.encode()) <= PATH_BYTES
            if reachable and entry["type"] == "directory":
                await enter(data_of(await self.part("list", path)), path, target)
            elif reachable and entry["type"] == "file":
                mode = 0o777 if entry["mode"] & 0o100 else 0o666
                await self.save_file(data_of(await self.part("read", path)), target, mode)
            else:
                self.skipped.append(path)


async def receive(steps: Steps, remote: str, local: str, accepted: Wire) -> Transferred:
    """`accepted` is the step that reads `remote`."""
    read = await steps.finish(accepted)
    download = _Download(steps, read["number"])
    # A folder shows itself by refusing to be read.
    listed = await download.part("list", remote) if _code(read) == "file-error" else None
    folder = listed if listed and _code(listed) not in ("file-error", "file-not-found") else None
    content = data_of(folder or read)
    if not folder and _is_folder(local):
        raise failure(
            "invalid", f"Cannot download the file {remote} over the folder {local}. Name the file to write."
        )

    with local_errors(_CALL):
        os.makedirs(os.path.dirname(local), exist_ok=True)
        staging = tempfile.mkdtemp(prefix=".rollbox-partial-", dir=os.path.dirname(local))
        try:
            staged = os.path.join(staging, "content")
            if folder:
                await download.save_folder(content, remote, staged)
            else:
                await download.save_file(content, staged, 0o666)
            await on_disk(_CALL, partial(_move_into, staged, local))
        finally:
            await on_disk(_CALL, partial(_remove, staging))
    return Transferred(download.file_count, download.size_bytes, download.skipped)
