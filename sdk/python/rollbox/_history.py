"""A sandbox's journal, read page by page and folded into steps that people and trainers can read."""

from typing import Any

from ._calls import read_calls
from ._channel import Channel
from ._link import Link
from ._payloads import payload_size
from ._results import command_result
from ._screen import serial_output
from ._values import decode_value, with_integers
from ._wire import Wire, from_wire
from .errors import error_from
from .types import FileEntry, History, HistoryStep, SandboxInfo, Trajectory

#: A file that was read may have gigabytes. Larger ones than this are named, not fetched.
_FILE_BYTES_SHOWN = 1024 * 1024


async def _value(channel: Channel, action: Wire, result: Wire) -> Any:
    if result.get("kind") != "data":
        return result.get("image") or result.get("children")
    data = result["data"]
    if action["kind"] == "serial":
        return serial_output(await channel.fetch(data))
    if action["kind"] in ("read", "screenshot"):
        return await channel.fetch(data) if payload_size(data) <= _FILE_BYTES_SHOWN else data
    value = decode_value(await channel.fetch(data))
    return [from_wire(FileEntry, entry) for entry in value] if action["kind"] == "list" else value


async def _readable_step(channel: Channel, accepted: Wire, end: Wire) -> HistoryStep:
    result = end.get("result") or {}
    return HistoryStep(
        number=accepted["number"],
        id=accepted.get("key") or accepted.get("position") or accepted["number"],
        caller=accepted["caller"],
        action=accepted["action"],
        accepted_at_ms=accepted["atMs"],
        finished_at_ms=end.get("atMs"),
        result=await command_result(channel, end) if result.get("kind") == "command" else None,
        value=await _value(channel, accepted["action"], result),
        error=error_from(end["error"]) if end.get("error") else None,
    )


def _end_of_open_steps(trajectory: Trajectory) -> Wire:
    """How a step ends that is still open when its sandbox does."""
    ended = next((event for event in trajectory.events if event["type"] == "ended"), None)
    if not ended:
        return {}
    error = ended["error"]
    if ended["reason"] == "lost":
        name = trajectory.sandbox.name
        message = f'Sandbox "{name}" was lost while this step was under way. It may or may not have run.'
        error = {"code": "outcome-unknown", "blame": "platform", "message": message}
    return {"atMs": ended["atMs"], "error": error}


async def read_trajectory(link: Link, request: Wire) -> Trajectory:
    events = []
    while True:
        page = await link.ask("history", request)
        for entry in with_integers(page["entries"]):
            events += [{**event, "atMs": entry["atMs"]} for event in entry["events"]]
        if page.get("next") is None:
            break
        # Naming the attempt keeps a restart between two pages from mixing two of them.
        request = {**request, "attempt": page["sandbox"]["attempt"], "after": page["next"]}
    sandbox = from_wire(SandboxInfo, page["sandbox"])
    return Trajectory(
        sandbox, events, int(page["cursor"]), page.get("outages") or [], bool(page.get("hasCalls"))
    )


async def read_history(link: Link, request: Wire) -> History:
    trajectory = await read_trajectory(link, request)
    sandbox, events = trajectory.sandbox, trajectory.events
    ends = {event["number"]: event for event in events if event["type"] == "step-finished"}
    last_end = _end_of_open_steps(trajectory)
    channel = Channel(link, sandbox.name, sandbox.id, sandbox.node)
    steps = [
        await _readable_step(channel, event, ends.get(event["number"], last_end))
        for event in events
        if event["type"] == "step-accepted"
    ]
    calls = await read_calls(link, sandbox) if trajectory.has_calls else []
    return History(sandbox, steps, calls, events)
