"""Builds an image with the client's public calls, under the cache names that the TypeScript client uses."""

import contextlib
import dataclasses
import hashlib
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .._digest import utf16_order
from .._started import call_back
from .._transfer import on_disk
from .._values import encode
from .._wire import Wire
from ..errors import RollboxError, failure
from ..images import BuildProgress, BuildResult, ImageInfo, RegistryCredentials
from .cargo import Cargo
from .failure import short_text
from .source import begins_with_host, read_recipe, read_source, spellings_of
from .workbench import BuildListener, Workbench

if TYPE_CHECKING:
    from .._client import Client

#: Raise it, in both languages, when a step comes to mean something else.
_CACHE_VERSION = 1
_CACHE_PREFIX = "cache:"
#: Once the image has this many layers, all further steps share one.
_LAYERS_SEPARATE = 64
#: A cached step with this many is not built upon, or edits ever further down would add a layer each.
_LAYERS_MOST = 112


class _Planned(NamedTuple):
    step: Wire
    cargo: Cargo | None


def _hash(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()


def _cache_name(parent: ImageInfo, step: Wire, cargo: Cargo | None) -> str:
    work, settings = step["work"], step["settings"]
    variables = sorted(settings["env"].items(), key=lambda variable: utf16_order(variable[0]))
    content_name = "sha256:" + _hash([parent.layers, variables, settings["user"], settings["workdir"]])
    # The cargo's digest has the sources and the destination.
    what = [work["kind"], work["owner"], cargo.digest] if cargo else work
    return _CACHE_PREFIX + _hash([_CACHE_VERSION, content_name, what])


def _check(options: Wire, on_progress: object) -> None:
    """What no node sees, or sees only when the work is done."""
    given, name = options.keys(), options.get("name", "unnamed")
    dockerfile = given & {"dockerfile", "dockerfileText"}
    paths = [options.get(part, ".") for part in ("context", "dockerfile")]
    problems = {
        "give context, dockerfile, dockerfile_text or steps": not dockerfile and not given & {"steps", "context"},
        "give dockerfile or dockerfile_text, not both": len(dockerfile) > 1,
        "a Dockerfile and args do not go with steps": "steps" in given and (dockerfile or "args" in given),
        "from_ goes with steps, as a Dockerfile has its own FROM": "from" in given and "steps" not in given,
        "context and dockerfile must be paths": not all(isinstance(path, str) and path and "\0" not in path for path in paths),
        'name must be text, not "scratch", and not begin with "cache:" or "sha256:"': (
            not isinstance(name, str) or name in ("", "scratch") or name.startswith((_CACHE_PREFIX, "sha256:"))
        ),
        "cache and toolkit must be booleans": {type(options["cache"]), type(options["toolkit"])} != {bool},
        "on_progress must be a function": on_progress is not None and not callable(on_progress),
    }
    for problem, is_there in problems.items():
        if is_there:
            raise failure("invalid", f"Invalid arguments of images.build: {problem}.")


class Build:
    def __init__(
        self, client: "Client", options: Wire, credentials: RegistryCredentials | None, on_progress: BuildListener | None
    ) -> None:
        _check(options, on_progress)
        self._images = client.images
        self._options = options
        self._credentials = credentials
        self._on_progress = on_progress
        self._workbench = Workbench(client, options, on_progress)

    async def run(self) -> BuildResult:
        options = self._options
        source, context = await on_disk("images.build", partial(read_source, options))
        head = await read_recipe(self._images._follow, source)
        for note in head["notes"]:
            await self._report(BuildProgress("note", note))
        base = await self._base(head["from"], head["place"])
        first = {"env": base.env, "user": base.user, "workdir": base.workdir}
        plan = []
        for step in (await read_recipe(self._images._follow, {**source, "base": first}))["steps"]:
            cargo = Cargo(context, step) if step["work"] and step["work"]["kind"] == "copy" else None
            if cargo:
                await cargo.survey()
            plan.append(_Planned(step, cargo))

        cached = await self._cached_images(base, plan) if options["cache"] else []
        try:
            last = await self._perform(plan, len(cached), cached[-1] if cached else base)
        except BaseException:
            # If the node cannot be reached for this either, the sandbox expires by itself.
            with contextlib.suppress(RollboxError):
                await self._workbench.close()
            raise
        await self._workbench.close()
        image = await self._images.define(
            options.get("name"),
            from_=last.id,
            settings=plan[-1].step["settings"] if plan else first,
            above=base.id if options["toolkit"] else None,
        )
        works = [step["work"] is not None for step, _ in plan]
        return BuildResult(
            **dataclasses.asdict(image), steps_run=sum(works[len(cached) :]), steps_cached=sum(works[: len(cached)])
        )

    async def _report(self, progress: BuildProgress) -> None:
        if self._on_progress:
            await call_back(partial(self._on_progress, progress))

    async def _base(self, wanted: str, place: str) -> ImageInfo:
        """By content, so that moving its name during the build changes nothing."""
        images = self._images
        try:
            for name in spellings_of(wanted):
                if await images.find(name):
                    if name != wanted:
                        await self._report(BuildProgress("note", f"{wanted} is stored as {name}."))
                    return await images.define(from_=name)
            if begins_with_host(wanted):
                await self._report(BuildProgress("note", f"Importing {wanted}."))
                await images.import_(wanted, credentials=self._credentials)
            return await images.define(from_=wanted)
        except RollboxError as error:
            if error.code == "not-found" and not begins_with_host(wanted):
                move = 'Add it with "rollbox image import", or begin the reference with its registry.'
                raise failure("not-found", f"{place}: {error.message} {move}", place=place) from None
            raise type(error)(f"{place}: {error.message}", error.code, error.retryable, error.details) from None

    async def _cached_images(self, base: ImageInfo, plan: list[_Planned]) -> list[ImageInfo]:
        """The image after each of the first steps, for as far as the cache reaches."""
        found: list[ImageInfo] = []
        for step, cargo in plan:
            parent = found[-1] if found else base
            image = await self._images.find(_cache_name(parent, step, cargo)) if step["work"] else parent
            if image is None:
                return [earlier for earlier in found if len(earlier.layers) < _LAYERS_MOST]
            found.append(image)
        return found

    async def _perform(self, plan: list[_Planned], cached_count: int, image: ImageInfo) -> ImageInfo:
        for number, (step, cargo) in enumerate(plan, 1):
            cached = number <= cached_count and step["work"] is not None
            await self._report(BuildProgress("step", short_text(step), number, len(plan), cached))
            for note in step["notes"]:
                await self._report(BuildProgress("note", f"{step['place']}: {note}"))
            if cached or step["work"] is None:
                continue
            snapshot = await self._workbench.perform(step, cargo, image.id)
            image = await self._images.define(_cache_name(image, step, cargo), from_=snapshot or image.id)
            # A snapshot has all that its sandbox has changed, so a sandbox that stays open adds no further layer.
            if snapshot and len(image.layers) < _LAYERS_SEPARATE:
                await self._workbench.close()
        return image
