"""A local file or folder as steps. A file is read twice, to name it and to send it, and never held whole."""

import asyncio
import hashlib
import os
import stat
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from ._channel import Draft
from ._digest import digest_of, utf16_order
from ._limits import CHUNK_BYTES, FILE_BYTES, INLINE_BYTES, PATH_BYTES, STEPS
from ._payloads import Payload, Upload, check_size
from ._started import Pending
from ._steps import Steps
from ._transfer import on_disk, part_key, remote_child
from ._values import encode, plain
from ._wire import Wire
from .errors import RollboxError, failure
from .types import Transferred

_CALL = "files.upload"
_FILES_AT_ONCE = 8
#: No step makes a bare folder, so an empty one is made by writing this file into it and removing it again.
_PLACEHOLDER = ".rollbox-placeholder"


class _Item(NamedTuple):
    #: None for an empty folder's placeholder.
    local: str | None
    remote: str
    #: Only the executable bit is taken from the local file, so that another worker's umask cannot diverge.
    executable: bool = False
    size_bytes: int = 0


def _file_item(local: str, remote: str, stats: os.stat_result) -> _Item:
    if not stat.S_ISREG(stats.st_mode):
        message = "it is a link or a special file. Upload a tar archive and unpack it in the sandbox."
        raise failure("invalid", f"Cannot upload {local}: {message}")
    check_size(stats.st_size, FILE_BYTES, f"file {local}")
    what = f"path in the sandbox for {local!r}"
    check_size(len(plain(remote, what).encode()), PATH_BYTES, what)
    return _Item(local, remote, bool(stats.st_mode & stat.S_IXUSR), stats.st_size)


def _survey(local: str, remote: str, items: list[_Item]) -> list[_Item]:
    """The whole folder, in the TypeScript client's order, checked before anything is sent."""
    names = sorted(os.listdir(local), key=utf16_order)
    if not names:
        items.append(_Item(None, plain(remote_child(remote, _PLACEHOLDER), f"name of {local!r}")))
    for name in names:
        paths = os.path.join(local, name), remote_child(remote, name)
        stats = os.lstat(paths[0])
        if stat.S_ISDIR(stats.st_mode):
            _survey(*paths, items)
        else:
            items.append(_file_item(*paths, stats))
        if len(items) >= STEPS:
            raise failure(
                "invalid", f"Cannot upload {STEPS} files or more, as each is a step. Upload an archive."
            )
    return items


async def _chunks(path: str) -> AsyncIterator[bytes]:
    def read(at: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(at)
            return file.read(CHUNK_BYTES)

    at = 0
    while chunk := await on_disk(_CALL, partial(read, at)):
        yield chunk
        if len(chunk) < CHUNK_BYTES:
            return
        at += CHUNK_BYTES


async def _verified_chunks(path: str, blob: str, size_bytes: int) -> AsyncIterator[bytes]:
    """Holds back the last chunk, without which a blob does not count, unless the content still has its name."""
    content = hashlib.sha256()
    read_bytes = 0
    async for chunk in _chunks(path):
        content.update(chunk)
        read_bytes += len(chunk)
        if read_bytes >= size_bytes and content.hexdigest() != blob:
            break
        yield chunk
        if read_bytes >= size_bytes:
            return
    raise failure(
        "invalid", f"{path} changed while it was being uploaded. Upload it again once it is complete."
    )


async def _outgoing_file(path: str) -> tuple[Payload, Upload | None]:
    content = hashlib.sha256()
    chunk, size_bytes = b"", 0
    async for chunk in _chunks(path):
        content.update(chunk)
        size_bytes += len(chunk)
        check_size(size_bytes, FILE_BYTES, f"file {path}")
    if size_bytes <= INLINE_BYTES:
        return chunk, None
    blob = content.hexdigest()
    return {"blob": blob, "sizeBytes": size_bytes}, Upload(
        blob, partial(_verified_chunks, path, blob, size_bytes)
    )


class Uploading:
    def __init__(self, steps: Steps, local: str, template: Wire) -> None:
        """`template` is the action that writes an empty file at the remote path."""
        self._steps = steps
        self._local = local
        self._template = template
        self._items: list[_Item] = []
        self._is_folder = False

    def start(self, key: str | None) -> Pending[Transferred]:
        call = self._steps.complete(self._first_draft, key, self._send_rest)
        return call.then(self._explained(call))

    async def _explained(self, call: Pending[Transferred]) -> Transferred:
        try:
            return await call
        except RollboxError as error:
            if not self._is_folder or error.code != "diverged":
                raise
            advice = f"This call uploads the folder {self._local}. Has it changed since the first run?"
            raise failure("diverged", f"{error.message}\n{advice}", **error.details) from None

    async def _first_draft(self) -> Draft:
        local, remote = self._local, self._template["path"]
        stats = await on_disk(_CALL, partial(os.stat, local))
        self._is_folder = stat.S_ISDIR(stats.st_mode)
        if not self._is_folder:
            self._items = [_file_item(local, remote, stats)]
            return await self._write_draft(self._items[0])
        self._items = await on_disk(_CALL, partial(_survey, local, remote, []))
        # It records which files the folder has, so that a replay with one more or one fewer diverges.
        inputs = digest_of([[item.remote, item.size_bytes] for item in self._items])
        return Draft(
            {"kind": "remember", "inputs": inputs},
            value=encode({"upload": remote, "files": len(self._items)}),
        )

    async def _write_draft(self, item: _Item) -> Draft:
        data, upload = await _outgoing_file(item.local) if item.local else (b"", None)
        mode = self._template.get("mode", 0o755 if item.executable else None)
        return Draft({**self._template, "path": item.remote, "mode": mode, "data": data}, upload)

    async def _send_item(self, item: _Item, key: str) -> None:
        await self._steps.perform(partial(self._write_draft, item), key)
        if item.local is None:
            await self._steps.perform(Draft({"kind": "remove", "path": item.remote}), f"{key}/remove")

    async def _send_folder(self, first_step: int) -> None:
        # Every file is tried even after one is refused, and the first refusal in their order is the one raised:
        # a replay then meets the same steps and the same error, whatever the timing.
        waiting = enumerate(self._items)
        refusals: dict[int, RollboxError] = {}
        interruptions: list[RollboxError] = []

        async def send_some() -> None:
            for index, item in waiting:
                if interruptions:
                    return
                try:
                    await self._send_item(item, part_key(first_step, index))
                except RollboxError as error:
                    if error.code in ("file-error", "file-not-found"):
                        refusals[index] = error
                    else:
                        interruptions.append(error)

        await asyncio.gather(*(send_some() for _ in range(_FILES_AT_ONCE)))
        if interruptions or refusals:
            raise interruptions[0] if interruptions else refusals[min(refusals)]

    async def _send_rest(self, first: Wire) -> Transferred:
        if self._is_folder:
            await self._send_folder(first["number"])
        files = [item for item in self._items if item.local]
        return Transferred(len(files), sum(file.size_bytes for file in files), [])
