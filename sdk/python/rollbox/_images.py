"""`client.images`: the project's names in the layer store, which all nodes share."""

import asyncio
import builtins
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ._build.build import Build
from ._build.workbench import BuildListener
from ._digest import utf16_order
from ._link import Link, Route, random_id
from ._poll import Poll
from ._transfer import LocalPath
from ._wire import ANY_NODE, Wire, check_id, fields, from_wire
from .errors import error_from, failure
from .images import (
    BuildResult,
    CollectionReport,
    FileChange,
    ImageChanges,
    ImageInfo,
    Prefetched,
    RegistryCredentials,
)
from .types import NetworkRules

if TYPE_CHECKING:
    from ._client import Client

#: A node that has not beaten for this long is not waited for, unless it is named.
_SILENT_MS = 15_000


class Images:
    def __init__(self, link: Link, client: "Client") -> None:
        self._link = link
        self._client = client

    async def find(self, name: str) -> ImageInfo | None:
        """By name or id."""
        image = (await self._link.ask("image-find", fields("images.find", name=name))).get("image")
        return from_wire(ImageInfo, image) if image else None

    async def list(self, *, all: bool | None = None) -> builtins.list[ImageInfo]:
        """Sorted by name. With `all`, content and cache names too."""
        request, route, images = fields("images.list", all=all), Route(), []
        while True:
            page = await self._link.ask("image-list", request, route)
            images += [from_wire(ImageInfo, image) for image in page["images"]]
            if page.get("next") is None:
                return sorted(images, key=lambda image: utf16_order(image.name))
            route.target, request["after"] = page["node"], page["next"]

    async def remove(self, name: str) -> bool:
        """Removes a name, and says whether there was one. No sandbox changes, and the layers stay until `gc`."""
        return bool((await self._link.ask("image-remove", fields("images.remove", name=name)))["removed"])

    async def define(
        self,
        name: str | None = None,
        *,
        from_: str,
        layers: Sequence[str] | None = None,
        settings: Mapping[str, object] | None = None,
        above: str | None = None,
    ) -> ImageInfo:
        """Makes an image of others' layers, and copies nothing. `settings` may have env, user and workdir."""
        request = fields(
            "images.define", name=name, from_=from_, layers=layers, settings=settings, above=above
        )
        return from_wire(ImageInfo, (await self._link.ask("image-define", request))["image"])

    async def changes(self, from_: str, to: str) -> ImageChanges:
        """The files that differ between two images, such as two snapshots."""
        request = fields("images.changes", from_=from_, to=to, request_id=random_id(), after=0)
        changes = []
        while True:
            page = await self._follow("image-changes", request)
            changes += [from_wire(FileChange, change) for change in page["changes"]]
            if page.get("next") is None:
                return ImageChanges(changes, page["truncated"])
            request["after"] = page["next"]

    async def import_(
        self, reference: str, *, name: str | None = None, credentials: RegistryCredentials | None = None
    ) -> ImageInfo:
        """Has a node import from a registry that its settings allow."""
        if not isinstance(credentials, RegistryCredentials | None):
            raise failure("invalid", "Invalid credentials: expected RegistryCredentials(username, password).")
        login = credentials and {"username": credentials.username, "password": credentials.password}
        request = fields("images.import_", reference=reference, name=name, credentials=login)
        return from_wire(ImageInfo, await self._follow("image-import", request))

    async def build(
        self,
        name: str | None = None,
        *,
        context: LocalPath | None = None,
        dockerfile: LocalPath | None = None,
        dockerfile_text: str | None = None,
        args: Mapping[str, str] | None = None,
        steps: Sequence[Mapping[str, object]] | None = None,
        from_: str | None = None,
        secrets: Mapping[str, str] | None = None,
        credentials: RegistryCredentials | None = None,
        cache: bool = True,
        toolkit: bool = False,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        network: NetworkRules | None = None,
        timeout_ms: float | None = None,
        on_progress: BuildListener | None = None,
    ) -> BuildResult:
        """Runs a Dockerfile, or `steps` such as `{"run": "make"}`, in a sandbox, and keeps the result."""
        options = fields(
            "images.build",
            name=name,
            context=os.fspath(context) if isinstance(context, os.PathLike) else context,
            dockerfile=os.fspath(dockerfile) if isinstance(dockerfile, os.PathLike) else dockerfile,
            dockerfile_text=dockerfile_text,
            args=args,
            steps=steps,
            from_=from_,
            secrets=secrets,
            cache=cache is None or cache,
            toolkit=toolkit or False,
            cpus=cpus,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            network=network,
            timeout_ms=timeout_ms,
        )
        return await Build(self._client, options, credentials, on_progress).run()

    async def prefetch(
        self, names: Sequence[str], *, nodes: Sequence[str] | None = None
    ) -> builtins.list[Prefetched]:
        """Has nodes read the images ahead of their use: by default, every node that is heard."""
        request = fields("images.prefetch", names=names)
        if nodes is not None and (isinstance(nodes, str) or not nodes):
            raise failure("invalid", "Invalid nodes of images.prefetch: expected a list of at least one.")
        named = [check_id(node, "node") for node in nodes or []]
        known = {info.node: info.silent_ms for info in (await self._client.status()).nodes}
        for node in named:
            if node not in known:
                raise failure("not-found", f'There is no node "{node}". "rollbox status" lists them.')
        targets = named or [node for node, silent_ms in known.items() if silent_ms < _SILENT_MS]

        async def on(node: str) -> Prefetched:
            return from_wire(
                Prefetched, {"node": node, **await self._follow("image-prefetch", request, node)}
            )

        return await asyncio.gather(*map(on, dict.fromkeys(targets)))

    async def gc(
        self, *, dry_run: bool | None = None, forget: Sequence[str] | None = None
    ) -> CollectionReport:
        """Removes the layers that no name, sandbox, kept trajectory or work under way needs."""
        request = fields("images.gc", dry_run=dry_run, forget=forget)
        return from_wire(CollectionReport, await self._follow("image-gc", request))

    async def _follow(self, operation: str, request: Wire, node: str | None = None) -> Wire:
        request = {"requestId": random_id(), **request}
        route, poll = Route(node or ANY_NODE), Poll(self._link)
        while True:
            progress = await self._link.ask(
                operation, {**request, "waitMs": poll.wait_ms}, route, pinned=node is not None
            )
            if progress["status"] == "done":
                result: Wire = progress["result"]
                return result
            if progress["status"] == "failed":
                raise error_from(progress["error"])
            route.target = progress["node"]
            await poll.again()
