import os
from functools import partial

from ._channel import Draft
from ._download import receive
from ._payloads import outgoing
from ._results import data_of
from ._started import Pending
from ._steps import Steps
from ._transfer import LocalPath, check_local_path
from ._upload import Uploading
from ._values import bytes_of, decode, text_of
from ._wire import Wire, fields, from_wire
from .errors import failure
from .types import Data, FileEntry, Transferred

#: A path in the sandbox.
RemotePath = str | os.PathLike[str]


def _action(kind: str, path: RemotePath, **options: object) -> Wire:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise failure(
            "invalid", "Invalid path in the sandbox: expected text that is not empty and has no NUL."
        )
    return fields(f"files.{kind}", kind=kind, path=text, **options)


class Files:
    """Each call is a step. A relative path starts from the image's working folder."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def write(
        self,
        path: RemotePath,
        data: Data,
        *,
        mode: int | None = None,
        user: str | None = None,
        key: str | None = None,
    ) -> Pending[None]:
        """Makes missing folders, and replaces the file whole or not at all."""
        payload, upload = outgoing(bytes_of(data, "data of files.write"), "data of files.write")
        return self._steps.perform(
            Draft(_action("write", path, data=payload, mode=mode, user=user), upload), key
        )

    def read(self, path: RemotePath, *, key: str | None = None) -> Pending[bytes]:
        return self._steps.complete(Draft(_action("read", path)), key, self._data)

    def read_text(self, path: RemotePath, *, key: str | None = None) -> Pending[str]:
        """Bytes that are no UTF-8 become U+FFFD."""

        async def text(end: Wire) -> str:
            return text_of(await self._data(end))

        return self._steps.complete(Draft(_action("read", path)), key, text)

    def list(self, path: RemotePath, *, key: str | None = None) -> Pending[list[FileEntry]]:
        """One folder's entries, sorted by name."""

        async def entries(end: Wire) -> list[FileEntry]:
            return [from_wire(FileEntry, entry) for entry in decode(await self._data(end))]

        return self._steps.complete(Draft(_action("list", path)), key, entries)

    def remove(self, path: RemotePath, *, key: str | None = None) -> Pending[None]:
        """Removes a file, or a folder with all that is in it."""
        return self._steps.perform(Draft(_action("remove", path)), key)

    def upload(
        self,
        local: LocalPath,
        remote: RemotePath,
        *,
        mode: int | None = None,
        user: str | None = None,
        key: str | None = None,
    ) -> Pending[Transferred]:
        """Streams a file or a folder of this machine into the sandbox."""
        template = _action("write", remote, mode=mode, user=user)
        return Uploading(self._steps, check_local_path(local, "files.upload"), template).start(key)

    def download(
        self, remote: RemotePath, local: LocalPath, *, key: str | None = None
    ) -> Pending[Transferred]:
        """Streams a file or a folder to this machine. Nothing appears at `local` until all of it has arrived."""
        action, target = _action("read", remote), check_local_path(local, "files.download")
        return self._steps.run(Draft(action), key, partial(receive, self._steps, action["path"], target))

    async def _data(self, end: Wire) -> bytes:
        return await self._steps.fetch(data_of(end))
