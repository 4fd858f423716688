"""`client.projects`: the client's own project, and those below it."""

import builtins
import dataclasses
import hashlib
import re
from collections.abc import Mapping, Sequence

from ._link import Link, now_ms
from ._poll import Poll
from ._wire import ID_PATTERN, Wire, camel, fields, from_wire
from .errors import failure
from .projects import ProjectInfo, Quota

#: By the names of the fields of `Quota`.
Limits = Mapping[str, float | None]

_ROOT = "default"
_DERIVED_ID = re.compile(r"--[0-9a-f]{24}\Z")
_RESOURCES = [field.name for field in dataclasses.fields(Quota)]


def project_id_of(parent: str, name: str) -> str:
    """The id that a sub-project of this name has, or would have."""
    if parent == _ROOT and name != _ROOT and ID_PATTERN.fullmatch(name) and not _DERIVED_ID.search(name):
        return name
    words = "-".join(re.findall("[A-Za-z0-9]+", name) or ["project"])
    return f"{words[:24].removesuffix('-')}--{hashlib.sha256(f'{parent} {name}'.encode()).hexdigest()[:24]}"


def limits_of(quota: Limits | None) -> Wire:
    if not isinstance(quota, Mapping | None) or any(key not in _RESOURCES for key in quota or {}):
        raise failure("invalid", f"Invalid quota: expected a dict with some of {', '.join(_RESOURCES)}.")
    return {camel(key): value for key, value in (quota or {}).items()}


class Projects:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def create(
        self,
        name: str,
        *,
        quota: Limits | None = None,
        expires_in_ms: float | None = None,
        parent: str | None = None,
        allow: Sequence[str] | None = None,
    ) -> ProjectInfo:
        """Makes a sub-project, or gives the one of that name. Its quota is taken out of the parent's."""
        request = fields(
            "projects.create",
            name=name,
            quota=limits_of(quota),
            expires_in_ms=expires_in_ms,
            parent=parent,
            allow=allow,
        )
        return await self._one("project-create", request)

    async def get(self, id: str | None = None) -> ProjectInfo:
        """Default: the client's project."""
        return await self._one("project-get", fields("projects.get", id=id))

    async def list(
        self, *, parent: str | None = None, recursive: bool | None = None
    ) -> builtins.list[ProjectInfo]:
        """In the order of their ids."""
        request = fields("projects.list", parent=parent, recursive=recursive)
        rows = await self._link.all_rows("project-list", request, "projects")
        return [from_wire(ProjectInfo, row) for row in rows]

    async def update(
        self,
        id: str,
        *,
        quota: Limits | None = None,
        expires_in_ms: float | None = None,
        never_expire: bool = False,
        allow: Sequence[str] | None = None,
        lift_allow: bool = False,
    ) -> ProjectInfo:
        """A limit that is absent stays, and None lifts it. Lowering a quota stops no sandbox."""
        limits = limits_of(quota)
        lift = [key for key, value in limits.items() if value is None]
        lift += [key for key, lifted in [("expiresInMs", never_expire), ("allow", lift_allow)] if lifted]
        request = fields(
            "projects.update", id=id, quota=limits, expires_in_ms=expires_in_ms, allow=allow, lift=lift
        )
        return await self._one("project-update", request)

    async def delete(self, id: str) -> bool:
        """Stops the sandboxes of a project and of all below it, and removes them all. Says whether there was one."""
        request = fields("projects.delete", id=id)
        until_ms, poll = now_ms() + self._link.retry_for_ms, Poll(self._link)
        while not (reply := await self._link.ask("project-delete", request))["gone"]:
            if now_ms() >= until_ms:
                raise failure(
                    "unavailable",
                    f'Project "{id}" is closed, and goes once every node has stopped its sandboxes. '
                    'Check "rollbox status".',
                )
            request["uid"] = reply["uid"]
            await poll.again()
        return reply.get("uid") is not None

    async def _one(self, operation: str, request: Wire) -> ProjectInfo:
        return from_wire(ProjectInfo, (await self._link.ask(operation, request))["project"])
