"""From a history to the moves that run it again, or to the reason why none can. No I/O."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from ._digest import canonical as quoted
from ._wire import Wire
from .errors import RollboxError, failure
from .types import Trajectory

#: The caller may have been waiting for a process, as for a server to listen. Waiting is no step.
_GAP_BESIDE_PROCESSES_MS = 10_000
#: Tools that go by a file's time, in whole seconds, must see two steps apart that were.
_GAP_OTHERWISE_MS = 1000
#: An "&" that is no part of "&&", "|&" or a redirection. A wrong guess only costs time.
_LEAVES_A_JOB = re.compile(r"(?<![&|<>])&(?![&>])")
#: A process that ended once may run for ever the second time.
_PATIENCE_MS = 30_000
_PATIENCE_FACTOR = 4

_REPEATED = {
    "exec",
    "shell",
    "spawn",
    "signal",
    "input",
    "kill-all",
    "set-network",
    "write",
    "read",
    "list",
    "remove",
    "remember",
}
#: These change nothing in the sandbox, and would make images and children outside it.
_LEFT_OUT = {"snapshot", "fork", "screenshot"}
_HARMLESS = {*_LEFT_OUT, "read", "list"}
_BACKGROUND = {"spawn", "terminal"}


@dataclass(slots=True)
class RecordedStep:
    number: int
    key: str | None
    action: Wire
    at_ms: float
    #: None if it is running, or was when its sandbox ended.
    end: Wire | None = None

    @property
    def kind(self) -> str:
        return str(self.action["kind"])


class Start(NamedTuple):
    step: RecordedStep
    #: The time to let pass first.
    gap_ms: float
    #: Only a note takes the step's place.
    left_out: bool


class Await(NamedTuple):
    step: RecordedStep
    #: None for a step that is sure to end.
    patience_ms: float | None


Move = Start | Await


class Extent(NamedTuple):
    #: The last step to run.
    at: int
    #: Also wait for what ended after it.
    to_the_end: bool
    gap_max_ms: float | None = None


def cannot_repeat(name: str, why: str, **details: Any) -> RollboxError:
    return failure("unsupported", f"{quoted(name)} cannot be run again: {why}", **details)


def index_of(events: list[Wire], kind: str, number: int) -> int | None:
    found = (at for at, event in enumerate(events) if event["type"] == kind and event["number"] == number)
    return next(found, None)


def events_up_to(events: list[Wire], extent: Extent) -> list[Wire]:
    """Up to the moment "after step `at`". A background process has begun by then, and need not have ended."""
    accepted = index_of(events, "step-accepted", max(1, extent.at))
    if extent.to_the_end or accepted is None:
        return events
    if extent.at == 0:
        return events[:accepted]
    finished = index_of(events, "step-finished", extent.at)
    following = index_of(events, "step-accepted", extent.at + 1)
    is_background = events[accepted]["action"]["kind"] in _BACKGROUND
    if finished is None or (is_background and following is not None and following < finished):
        return events[: accepted + 1]
    return events[: finished + 1]


def is_unknown(end: Wire | None) -> bool:
    """The platform's errors, and the caller's, say nothing of what the step did."""
    return end is None or (end.get("error") is not None and end["error"]["blame"] != "workload")


def _recorded_steps(events: list[Wire]) -> dict[int, RecordedStep]:
    steps = {}
    for event in events:
        if event["type"] == "step-accepted":
            number = event["number"]
            steps[number] = RecordedStep(number, event.get("key"), event["action"], event["atMs"])
        elif event["type"] == "step-finished":
            steps[event["number"]].end = event
    return steps


def _refuse(trajectory: Trajectory, step: RecordedStep, reason: str, why: str) -> NoReturn:
    advice = f" The steps up to {step.number - 1} can be." if step.number > 1 else ""
    message = f"step {step.number} {why}.{advice}"
    raise cannot_repeat(trajectory.sandbox.name, message, reason=reason, step=step.number)


def _require_repeatable(trajectory: Trajectory, step: RecordedStep) -> None:
    if step.kind == "terminal":
        _refuse(trajectory, step, "terminal", "opened a terminal, and keys are not recorded")
    if step.kind not in _REPEATED | _LEFT_OUT:
        _refuse(trajectory, step, "step-kind", f"is a {quoted(step.kind)} step, which cannot be repeated")


def _require_known(trajectory: Trajectory, step: RecordedStep) -> None:
    if not is_unknown(step.end) or step.kind in _HARMLESS:
        return
    if step.end:
        how = f"ended with {step.end['error']['code']}"
    elif trajectory.sandbox.error:
        how = f"was cut short when the sandbox ended as {trajectory.sandbox.status}"
    else:
        how = "is still running"
    _refuse(trajectory, step, "outcome-unknown", f"{how}, so what it did is not known")


def _awaiting(step: RecordedStep) -> Await:
    if step.kind not in ("spawn", "input"):
        return Await(step, None)
    end = step.end or {"atMs": step.at_ms}
    took_ms = (end.get("result") or {}).get("durationMs", end["atMs"] - step.at_ms)
    return Await(step, _PATIENCE_MS + _PATIENCE_FACTOR * took_ms)


def _leaves_job(action: Wire) -> bool:
    command = action.get("command") or ""
    return bool(_LEAVES_A_JOB.search(command if isinstance(command, str) else ",".join(command)))


def plan_of(trajectory: Trajectory, extent: Extent) -> list[Move]:
    """Each step starts after all that had ended before it, and beside all that had not. Raises `unsupported`."""
    steps = _recorded_steps(trajectory.events)
    moves: list[Move] = []
    open_steps: dict[int, RecordedStep] = {}

    def finish(step: RecordedStep) -> None:
        _require_known(trajectory, step)
        if open_steps.pop(step.number, None):
            moves.append(_awaiting(step))

    jobs_left, last_at_ms = False, None
    for event in events_up_to(trajectory.events, extent):
        if event["type"] not in ("step-accepted", "step-finished") or event["number"] > extent.at:
            continue
        step = steps[event["number"]]
        since_ms = 0 if last_at_ms is None else max(0, event["atMs"] - last_at_ms)
        left_out, acts = step.kind in _LEFT_OUT, step.kind != "remember"
        # The pause before a remembered value is part of the one before the next step that acts.
        if acts:
            last_at_ms = event["atMs"]
        if event["type"] == "step-finished":
            finish(step)
            continue
        _require_repeatable(trajectory, step)
        gap_max_ms = extent.gap_max_ms
        if gap_max_ms is None:
            gap_max_ms = _GAP_BESIDE_PROCESSES_MS if jobs_left or open_steps else _GAP_OTHERWISE_MS
        # It would queue behind them anyway, and so a caller can look at the sandbox just before it.
        if step.number == extent.at and step.kind == "shell":
            for earlier in [earlier for earlier in open_steps.values() if earlier.kind == "shell"]:
                finish(earlier)
        moves.append(Start(step, min(since_ms, gap_max_ms) if acts else 0, left_out))
        if acts and not left_out:
            open_steps[step.number] = step
        jobs_left = step.kind != "kill-all" and (jobs_left or _leaves_job(step.action))
    for step in list(open_steps.values()):
        if step.kind not in _BACKGROUND and (extent.to_the_end or step.number == extent.at):
            finish(step)
    return moves
