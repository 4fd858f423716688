"""`client.branch`: a new sandbox in which recorded steps are run again. docs/rerun.md has the rules."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ._branch_origin import HistorySource, require_secrets, restored_options
from ._branch_plan import Extent, Move, events_up_to, plan_of
from ._branch_run import KEY_PREFIX, Rerun
from ._channel import Channel, Draft, Offer
from ._digest import canonical as quoted
from ._link import Link, random_id
from ._opener import open_unnamed, until_open
from ._remember import remember
from ._sandbox import Sandbox
from ._started import call_back
from ._wire import Wire, from_wire
from .errors import RollboxError, failure
from .types import SandboxInfo, StepDifference

#: The last step of branching. It holds the report, so a whole branch resumes without its original.
_REPORT_KEY = f"{KEY_PREFIX}done"
BeforeStep = Callable[[int, Sandbox], object]


class Branch(Sandbox):
    def __init__(self, link: Link, opened: Wire, settings: Wire, report: Wire) -> None:
        super().__init__(link, opened, "name" in settings, settings.get("secrets"))
        #: The original's `name`, `id` and `attempt`, and the last `step` that was run again.
        self.origin: Wire = opened["sandbox"]["origin"]
        #: Steps that ended otherwise the second time. Empty unless `if_different` is "continue".
        self.differences = [from_wire(StepDifference, difference) for difference in report["differences"]]
        #: What may make it unlike its original, in words.
        self.notes: list[str] = report["notes"]


class _Preparation(NamedTuple):
    request: Wire
    moves: list[Move]
    notes: list[str]
    #: None for a branch that is whole already.
    original: SandboxInfo | None


def _check(original: str, settings: Wire, source: object, before_step: object) -> None:
    """What the node never sees, or sees too late."""
    at, gap_max_ms = settings.get("at", 0), settings.get("gapMaxMs", 0)
    flags = settings.get("exact", False), settings.get("copyLabels", False)
    maps = settings.get("labels", {}), settings.get("secrets", {})
    demands = {
        "at must be an integer from 0": type(at) is int and at >= 0,
        "gap_max_ms must be a number from 0": type(gap_max_ms) in (int, float) and gap_max_ms >= 0,
        'if_different must be "fail" or "continue"': settings.get("ifDifferent")
        in (None, "fail", "continue"),
        "exact and copy_labels must be booleans": all(isinstance(flag, bool) for flag in flags),
        "labels and secrets must be dicts": all(isinstance(given, dict) for given in maps),
        "before_step must be a function": before_step is None or callable(before_step),
        "source must have trajectory() and bytes()": hasattr(source, "trajectory")
        and hasattr(source, "bytes"),
        "a branch needs a name of its own, not its original's": settings.get("name", "") != original,
    }
    for demand, is_met in demands.items():
        if not is_met:
            raise failure("invalid", f"Invalid arguments of branch: {demand}.")


def _side_by_side(difference: Wire) -> str:
    part = difference["field"]
    return (
        f"  {part}   recorded  {difference['recorded']}\n  {' ' * len(part)}   now       {difference['now']}"
    )


def _ended_otherwise(original: str, difference: Wire) -> RollboxError:
    message = (
        f"diverged: step {difference['step']} of {quoted(original)} ended otherwise when it was run again.\n"
        f"{_side_by_side(difference)}\n"
        'Branch before that step, or pass if_different="continue" with another name or if_exists="restart".'
    )
    return failure("diverged", message, step=difference["step"], difference=difference)


async def _earlier_branch(link: Link, original: str, settings: Wire) -> Wire | None:
    """The branch that this call resumes, if it does."""
    if "name" not in settings or settings.get("ifExists", "resume") != "resume":
        return None
    try:
        sandbox: Wire = (await link.ask("find", {"name": settings["name"]}))["sandbox"]
    except RollboxError as error:
        if error.code == "not-found":
            return None
        raise
    is_ours = (sandbox.get("origin") or {}).get("name") == original
    return sandbox if is_ours and sandbox["status"] != "restarted" else None


async def _is_whole(link: Link, sandbox: Wire) -> bool:
    if sandbox["stepCount"] <= sandbox["origin"]["step"]:
        return False
    channel = Channel(link, sandbox["name"], sandbox["id"], sandbox["node"])
    try:
        reply = await channel.send(Offer(channel, Draft({"kind": "remember"}), {"key": _REPORT_KEY}, 0))
    except RollboxError as error:
        # An ended sandbox refuses a key that it does not have, with the error that ended it.
        if error.code == (sandbox.get("error") or {}).get("code"):
            return False
        raise
    return bool(reply["status"] != "absent")


def _resumption(settings: Wire, sandbox: Wire) -> _Preparation:
    """Of a whole branch. Its id keeps one that has just been deleted from being made anew, without its steps."""
    origin = sandbox["origin"]
    changed = [
        {"field": f"origin.{part}", "recorded": quoted(origin[part]), "now": quoted(now)}
        for part, now in (("attempt", settings.get("attempt")), ("step", settings.get("at")))
        if now not in (None, origin[part])
    ]
    if not changed:
        return _Preparation({"id": sandbox["id"], "labels": settings.get("labels")}, [], [], None)
    lines = [
        f"diverged: the set-up of {quoted(sandbox['name'])} is not what was recorded.",
        *map(_side_by_side, changed),
        'Give the same options, or pass if_exists="restart" to begin again.',
    ]
    raise failure("diverged", "\n".join(lines), step=None, differences=changed)


async def _prepare(
    link: Link, source: HistorySource, original: str, settings: Wire, earlier: Wire
) -> _Preparation:
    """All that can refuse a history, before anything is made. `earlier` keeps a resumed branch to the same steps."""
    trajectory = await source.trajectory(original, attempt=settings.get("attempt", earlier.get("attempt")))
    sandbox = trajectory.sandbox
    step_count = sum(event["type"] == "step-accepted" for event in trajectory.events)
    at = settings.get("at", earlier.get("step", step_count))
    if at > step_count:
        raise failure("invalid", f"There is no step {at}: {quoted(original)} has {step_count}.")
    extent = Extent(at, "at" not in settings and at == step_count, settings.get("gapMaxMs"))
    moves = plan_of(trajectory, extent)
    events = events_up_to(trajectory.events, extent)
    notes = await require_secrets(source, sandbox, events, settings.get("secrets", {}))
    if any(event["type"] == "step-accepted" and event["number"] > at for event in events):
        notes.append(f"Step {at + 1} began before step {at} ended, and was not run.")
    if ports := ", ".join(str(event["port"]) for event in events if event["type"] == "port-opened"):
        notes.append(f"What callers sent to port {ports} was not recorded, so it was not sent again.")
    clocks: Wire = {name: settings[name] for name in ("idleTimeoutMs", "lifetimeMs") if name in settings}
    labels: Wire = dict(sandbox.labels) if settings.get("copyLabels") else {}
    request = {
        "options": {**await restored_options(link, trajectory), **clocks},
        "origin": {"name": original, "id": sandbox.id, "attempt": sandbox.attempt, "step": at},
        "labels": labels | settings.get("labels", {}),
    }
    return _Preparation(request, moves, notes, sandbox)


async def branch(
    link: Link, source: HistorySource, original: str, settings: Wire, before_step: BeforeStep | None
) -> Branch:
    _check(original, settings, source, before_step)
    earlier = await _earlier_branch(link, original, settings)
    if earlier and await _is_whole(link, earlier):
        plan = _resumption(settings, earlier)
    else:
        plan = await _prepare(link, source, original, settings, earlier["origin"] if earlier else {})
    named, goes_on = "name" in settings, settings.get("ifDifferent") == "continue"
    request = {part: settings.get(part) for part in ("name", "ifExists", "secrets")} | plan.request
    opened = await (
        until_open(link, {**request, "token": random_id()}) if named else open_unnamed(link, request)
    )
    box = Sandbox(link, opened, named, settings.get("secrets"))
    channel = Channel(link, box.name, box.id, box.node, opened["token"])

    async def announce(step: int) -> None:
        if before_step:
            await call_back(partial(before_step, step, box))

    try:
        differences = []
        if plan.original:
            read, steps_done = partial(source.bytes, plan.original), opened["sandbox"]["stepCount"]
            rerun = Rerun(channel, read, settings.get("exact", False), steps_done, announce)
            async for difference in rerun.differences(plan.moves):
                if not goes_on:
                    raise _ended_otherwise(original, difference)
                differences.append(difference)
        found = {"differences": differences, "notes": plan.notes}
        report = await remember(channel, set(), _REPORT_KEY, lambda: found, None)
        if report["differences"] and not goes_on:
            raise _ended_otherwise(original, report["differences"][0])
        return Branch(link, opened, settings, report)
    except (Exception, asyncio.CancelledError) as error:
        # A named one is otherwise left for the next worker. If stopping fails, the idle time-out ends it.
        if not named or (plan.moves and isinstance(error, RollboxError) and error.code == "diverged"):
            with contextlib.suppress(RollboxError):
                await box.stop()
        raise
