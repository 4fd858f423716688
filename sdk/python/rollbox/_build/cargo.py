"""What one COPY or ADD carries. It is read twice, to name it and to send it, and never held whole."""

import hashlib
import os
import stat
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, closing
from functools import partial
from itertools import islice
from typing import IO

from .._limits import BUILD_COPIED_BYTES
from .._transfer import on_disk
from .._wire import Wire
from .archive import is_archive, unpacked
from .context import Context, Found
from .records import END, READ_BYTES, Entry, inside, record_of
from .refusal import Refusal, at

_BATCH_BYTES = 4 * 1024**2
#: Bounds the wait of a cancellation, where files are many and small.
_BATCH_RECORDS = 20_000
_Pieces = Iterator[Entry | bytes]


def _changed(what: str) -> Refusal:
    return Refusal(f"{what} changed during the build. Build again once nothing writes to the context.")


def _opened(context: Context, found: Found) -> IO[bytes]:
    file = os.fdopen(os.open(context.local(found.path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    if os.path.samestat(os.fstat(file.fileno()), found.stats):
        return file
    file.close()
    raise _changed(found.path)


def _content_of(context: Context, found: Found) -> Iterator[bytes]:
    left_bytes = found.stats.st_size
    with _opened(context, found) as file:
        while left_bytes > 0:
            if not (chunk := file.read(min(left_bytes, READ_BYTES))):
                raise _changed(found.path)
            left_bytes -= len(chunk)
            yield chunk


def _file_entry(to: str, name: str, mode: int, modified_at_s: float, size_bytes: int) -> Entry:
    place = ("file", to + name, "") if to.endswith("/") else ("file-or-into", to, name)
    return Entry(*place, mode, modified_at_s, size_bytes)


def _pieces_of_tree(context: Context, folder: str, to: str) -> _Pieces:
    for found in context.walk(folder):
        mode = found.stats.st_mode
        entry = Entry("file", inside(to, found.path[len(folder) :]), "", mode, found.stats.st_mtime)
        if stat.S_ISREG(mode):
            yield entry._replace(size_bytes=found.stats.st_size)
            yield from _content_of(context, found)
        elif stat.S_ISDIR(mode):
            yield entry._replace(kind="folder")
        elif stat.S_ISLNK(mode):
            yield entry._replace(kind="symlink", other=os.readlink(context.local(found.path)))
        elif stat.S_ISFIFO(mode):
            yield entry._replace(kind="pipe")
        # A socket, such as git's file monitor leaves, means nothing without its process.
        elif not stat.S_ISSOCK(mode):
            raise Refusal(f"{found.path} is a device. Leave it out with .dockerignore.")


def _pieces_of_match(context: Context, name: str, found: Found, copy: Wire) -> _Pieces:
    stats, to = found.stats, copy["to"]
    if stat.S_ISDIR(stats.st_mode):
        yield Entry("folder-if-missing", inside(to, ""))
        yield from _pieces_of_tree(context, found.path, to)
        return
    if not stat.S_ISREG(stats.st_mode):
        raise Refusal(f"{found.path} is neither a file nor a folder.")
    if copy["unpacksArchives"]:
        with _opened(context, found) as head, _opened(context, found) as whole:
            if is_archive(head):
                yield Entry("folder-if-missing", inside(to, ""))
                yield from unpacked(found.path, whole, to)
                return
    yield _file_entry(to, name, stats.st_mode, stats.st_mtime, stats.st_size)
    yield from _content_of(context, found)


def _pieces_of_sources(context: Context | None, copy: Wire) -> _Pieces:
    parts: list[_Pieces] = []
    for source in copy["sources"]:
        if "text" in source:
            content = source["text"].encode()
            parts.append(iter([_file_entry(copy["to"], source["name"], 0o644, time.time(), len(content)), content]))
        elif context:
            parts += [_pieces_of_match(context, *match, copy) for match in context.match(source["pattern"])]
        else:
            raise Refusal("There is no context to copy from. Give one.")
    if not parts:
        raise Refusal("Nothing in the context matches, or all of it is ignored.", "not-found")
    if len(parts) > 1 and not copy["to"].endswith("/"):
        raise Refusal(f"With several sources, the destination must end with a slash, as in {copy['to']}/.")
    for part in parts:
        yield from part


def _records_of(context: Context | None, copy: Wire, absorb: Callable[[bytes], None]) -> Generator[bytes, None, None]:
    size_bytes = 0
    for piece in _pieces_of_sources(context, copy):
        if isinstance(piece, bytes):
            absorb(piece)
            yield piece
            continue
        mode = piece.mode if copy["mode"] is None else copy["mode"]
        entry = piece._replace(mode=mode, ids=piece.ids if copy["owner"] is None else None)
        timeless = record_of(entry._replace(modified_at_s=0))
        size_bytes += len(timeless) + entry.size_bytes
        if size_bytes > BUILD_COPIED_BYTES:
            raise Refusal(
                f"One step may copy at most {BUILD_COPIED_BYTES >> 30} GiB. "
                "Split it, or leave files out with .dockerignore."
            )
        absorb(timeless)
        yield record_of(entry)


def _next_batch(records: Iterator[bytes], place: str) -> bytes:
    batch = bytearray()
    with at(place):
        for record in islice(records, _BATCH_RECORDS):
            batch += record
            if len(batch) >= _BATCH_BYTES:
                break
    return bytes(batch)


class Cargo:
    def __init__(self, context: Context | None, step: Wire) -> None:
        self._context = context
        self._step = step
        #: Of paths, content, modes and owners. Times are left out, so that a fresh checkout finds the cache.
        self.digest: str | None = None

    async def survey(self) -> None:
        async with aclosing(self.batches()) as batches:
            async for _ in batches:
                pass

    async def batches(self) -> AsyncGenerator[bytes, None]:
        """For the unpacker. Raises, short of the end, unless they still are what `digest` names."""
        digest, place = hashlib.sha256(), self._step["place"]
        with closing(_records_of(self._context, self._step["work"], digest.update)) as records:
            while batch := await on_disk("images.build", partial(_next_batch, records, place)):
                yield batch
        if self.digest not in (None, digest.hexdigest()):
            with at(place):
                raise _changed("What this step copies")
        self.digest = digest.hexdigest()
        yield END
