"""The tar archives that ADD unpacks. As in Docker, content tells what is one, and the name does not."""

import contextlib
import importlib
import os
import re
import subprocess
import tarfile
from collections.abc import Iterator
from typing import IO, Any

from .records import READ_BYTES, Entry, inside
from .refusal import Refusal

_BLOCK_BYTES = 512
#: Imported at need, as a Python may be built without some.
_MODULES = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\x00": "lzma", b"BZh": "bz2"}
_ZSTD = b"\x28\xb5\x2f\xfd"
_KINDS = {
    **dict.fromkeys((tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE), "file"),
    tarfile.DIRTYPE: "folder",
    tarfile.SYMTYPE: "symlink",
    tarfile.LNKTYPE: "hard-link",
    tarfile.FIFOTYPE: "pipe",
}
#: Every sandbox has its own, which cannot be written.
_MOUNTED = re.compile(r"/(dev|proc|sys)(/|\Z)")


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """By itself, tarfile takes a damaged header for the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                raise
            raise tarfile.ReadError(str(error)) from None


@contextlib.contextmanager
def _decompressed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    magic = os.pread(file.fileno(), 8, 0)
    module = next((module for start, module in _MODULES.items() if magic.startswith(start)), None)
    with contextlib.ExitStack() as stack:
        stream, child = file, None
        try:
            if module:
                stream = stack.enter_context(importlib.import_module(module).open(file))
            elif magic.startswith(_ZSTD):
                child = subprocess.Popen(["zstd", "-dc"], stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
                stack.enter_context(child)
                stack.callback(child.kill)
                assert child.stdout
                stream = child.stdout
        except (ImportError, FileNotFoundError):
            message = f'ADD needs "{module or "zstd"}" on this machine to look into the file. Install it.'
            raise Refusal(message, "unsupported") from None
        yield stream
        if child and not stream.read(1) and child.wait() != 0:
            raise ValueError("zstd cannot decompress it")


def is_archive(file: IO[bytes]) -> bool:
    """By the checksum of its first header, which the oldest format has too."""
    try:
        with _decompressed(file) as stream:
            head = stream.read(_BLOCK_BYTES)
    except Refusal:
        raise
    except Exception:  # Each codec has errors of its own.
        return False
    stated = re.match(rb"\s*([0-7]+)", head[148:156])
    total = sum(head[:148] + b" " * 8 + head[156:])
    return len(head) == _BLOCK_BYTES and stated is not None and int(stated[1], 8) == total


def _entry_of(header: tarfile.TarInfo, folder: str) -> Entry | None:
    path = inside(folder, header.name)
    if path == inside(folder, "") or _MOUNTED.match(path):
        return None
    kind = _KINDS.get(header.type)
    if not kind or any(key.startswith("GNU.sparse") for key in header.pax_headers):
        raise ValueError(f"{header.name} is a device or a sparse file")
    other = inside(folder, header.linkname) if kind == "hard-link" else header.linkname
    size_bytes = header.size if kind == "file" else 0
    return Entry(kind, path, other, header.mode, header.mtime, size_bytes, (header.uid, header.gid))


def unpacked(name: str, file: IO[bytes], folder: str) -> Iterator[Entry | bytes]:
    """The archive's entries as they would lie in `folder`, each file followed by its content."""
    try:
        with _decompressed(file) as stream, tarfile.open(fileobj=stream, mode="r|", tarinfo=_Header, encoding="utf-8") as archive:
            for header in archive:
                if not (entry := _entry_of(header, folder)):
                    continue
                yield entry
                content = archive.extractfile(header) if entry.kind == "file" else None
                while content and (chunk := content.read(READ_BYTES)):
                    yield chunk
            # A codec checks its sum at the very end.
            while stream.read(READ_BYTES):
                pass
    except Exception as error:
        raise Refusal(f"Cannot unpack {name}: {error}.") from error
