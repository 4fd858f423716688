"""A build's source on this machine, and the recipe that a node reads it into."""

import contextlib
import os
import re
from collections.abc import Awaitable, Callable

from .._limits import BUILD_TEXT_BYTES
from .._link import random_id
from .._values import decode
from .._wire import Wire
from ..errors import failure
from .context import Context
from .ignore import IgnoreRules
from .refusal import Refusal, at

_USUAL_NAMES = "Dockerfile", "Containerfile", "dockerfile"


def _read_text(path: str) -> str:
    """UTF-8, or the UTF-16 with a byte order mark that PowerShell writes."""
    with at(path), open(path, "rb") as file:
        data = file.read(BUILD_TEXT_BYTES + 1)
        if len(data) > BUILD_TEXT_BYTES:
            raise Refusal("It is larger than 1 MiB.")
        with contextlib.suppress(UnicodeDecodeError):
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
            if "\0" not in text:
                return text
        raise Refusal("It is not UTF-8 text. Save it as that.")


def _open_context(folder: str, dockerfile: str | None) -> Context:
    candidates = [f"{dockerfile}.dockerignore"] if dockerfile else []
    file = next(filter(os.path.exists, [*candidates, os.path.join(folder, ".dockerignore")]), "")
    return Context(folder, IgnoreRules(_read_text(file) if file else "", file))


def read_source(options: Wire) -> tuple[Wire, Context | None]:
    """What an `image-recipe` request says of the build, and its context. Blocks."""
    folder, path, text = options.get("context"), options.get("dockerfile"), options.get("dockerfileText")
    if folder:
        with at(folder):
            if not os.path.exists(folder):
                raise Refusal("There is no such folder to use as the context.", "not-found")
            if not os.path.isdir(folder):
                raise Refusal("The context must be a folder, and this is a file.")
    if "steps" in options:
        source = {"steps": options["steps"], "from": options.get("from")}
    else:
        if text is None:
            usual = (os.path.join(folder or ".", name) for name in _USUAL_NAMES)
            if not (path := path or next(filter(os.path.exists, usual), None)):
                raise failure("not-found", f"There is no Dockerfile in {folder}. Name one, or use another context.")
            text = _read_text(path)
        source = {"dockerfile": {"text": text, "file": path or "Dockerfile", "args": options.get("args")}}
    return source, _open_context(folder, path) if folder else None


async def read_recipe(follow: Callable[[str, Wire], Awaitable[Wire]], source: Wire) -> Wire:
    """It has steps only if `source` has a `base`."""
    request, data = {**source, "requestId": random_id()}, b""
    while True:
        piece = await follow("image-recipe", {**request, "offset": len(data)})
        data += piece["data"]
        if len(data) >= piece["sizeBytes"]:
            recipe: Wire = decode(data)
            return recipe


def begins_with_host(name: str) -> bool:
    return bool(re.match(r"(localhost|[^/]*[.:][^/]*)/", name))


def spellings_of(name: str) -> list[str]:
    """The names under which the store may have what FROM means, the closest first."""
    if name == "scratch" or name.startswith("sha256:"):
        return [name]
    bare = name.removesuffix(":latest")
    tags = [name] if re.search(r"[:@][^/]*\Z", bare) else [name, f"{name}:latest" if bare == name else bare]
    if begins_with_host(name):
        return tags
    # Podman puts "localhost/" before the names of what it builds.
    prefixes = "", "localhost/", "docker.io/" if "/" in name else "docker.io/library/"
    return [prefix + tagged for prefix in prefixes for tagged in tags]
