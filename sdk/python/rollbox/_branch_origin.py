"""What a history needs beside its steps: its image, its options and its secrets."""

import builtins
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

from ._branch_plan import Extent, cannot_repeat, events_up_to, index_of
from ._digest import canonical as quoted
from ._link import Link
from ._payloads import Payload
from ._wire import Wire
from .errors import RollboxError, failure
from .types import SandboxInfo, Trajectory


class HistorySource(Protocol):
    """Where a history is read. A client is one."""

    async def trajectory(self, name: str, *, attempt: int | None = None) -> Trajectory:
        """Raises `not-found`."""

    def bytes(self, sandbox: SandboxInfo, payload: Payload) -> AsyncIterator[builtins.bytes]: ...


async def _parent_of(source: HistorySource, parentage: Wire) -> Trajectory | None:
    """None if it is no longer kept."""
    try:
        parent = await source.trajectory(parentage["name"])
        while parent.sandbox.id != parentage["id"] and parent.sandbox.attempt > 1:
            parent = await source.trajectory(parentage["name"], attempt=parent.sandbox.attempt - 1)
    except RollboxError as error:
        if error.code == "not-found":
            return None
        raise
    return parent if parent.sandbox.id == parentage["id"] else None


def _secrets_in(events: list[Wire]) -> list[str]:
    return [name for event in events for name in event.get("secretNames") or []]


async def _inherited(source: HistorySource, child: SandboxInfo) -> tuple[list[str], list[str]]:
    """Names and notes. A child's own journal names neither the secrets it inherits nor what its fork carried."""
    names: list[str] = []
    seen = set()
    parent = child.parent
    while parent and parent["id"] not in seen:
        seen.add(parent["id"])
        history = await _parent_of(source, parent)
        if not history:
            gone = f"history of its parent {quoted(parent['name'])} is not there"
            if child.backend == "microvm":
                raise cannot_repeat(
                    child.name, f"the {gone}, so it may be a fork of memory.", reason="memory-fork"
                )
            return names, [f"The {gone}, so any secrets that it passed on are not known."]
        fork = index_of(history.events, "step-accepted", parent["step"])
        if fork is not None and history.events[fork]["action"].get("carry") == "memory":
            why = f"it began with the running processes of {quoted(parent['name'])}. Branch that instead."
            raise cannot_repeat(child.name, why, reason="memory-fork")
        names += _secrets_in(events_up_to(history.events, Extent(parent["step"], fork is None)))
        parent = history.sandbox.parent
    return names, []


async def require_secrets(
    source: HistorySource, sandbox: SandboxInfo, events: list[Wire], given: Mapping[str, str]
) -> list[str]:
    """Raises unless `given` has every secret that the sandbox had by then. Gives what could not be told."""
    names, notes = await _inherited(source, sandbox)
    missing = [name for name in dict.fromkeys(names + _secrets_in(events)) if name not in given]
    if not missing:
        return notes
    why = f"it had secrets, whose values are not stored. Supply {', '.join(missing)}."
    raise cannot_repeat(sandbox.name, why, reason="secrets", secrets=missing)


async def restored_options(link: Link, trajectory: Trajectory) -> Wire:
    """The recorded options, with the image by its content, and the limits as the defaults of their day made them."""
    name = trajectory.sandbox.name
    created = next((event for event in trajectory.events if event["type"] == "created"), None)
    if not created:
        raise failure("invalid", f"The history of {quoted(name)} lacks its beginning.")
    options, spec = created["options"], created["spec"]
    try:
        image = (await link.ask("image-restore", {"image": spec["image"]}))["image"]
    except RollboxError as error:
        if error.code != "not-found":
            raise
        why = (
            f"a layer of its image {quoted(options.get('image') or 'base')} is not in this store. It was "
            "collected, or the history is from another cluster or project. Use a node with that store, or import the "
            "same image."
        )
        raise cannot_repeat(name, why, reason="layers", layers=spec["image"]["layers"]) from None
    limits = {field: spec.get(field) for field in ("backend", "cpus", "memoryMb", "processesMax")}
    return {**options, **limits, "image": image["id"], "layers": None}
