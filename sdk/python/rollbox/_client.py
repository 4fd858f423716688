"""The client, free of I/O: `connect` gives it a Link over NATS."""

import builtins
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal, NoReturn

from ._archive import Archive, IndexListener
from ._branch import BeforeStep, Branch, branch
from ._branch_origin import HistorySource
from ._call_methods import CallMethods
from ._calls import Calls
from ._channel import Channel
from ._credentials import Credentials
from ._history import read_history, read_trajectory
from ._hosted import HostedRollout
from ._hosted_start import host, program_of
from ._images import Images
from ._link import Link, Route, now_ms, random_id
from ._opener import Opener, ask_until_settled
from ._output import read_output
from ._payloads import Payload
from ._poll import Poll
from ._projects import Limits, Projects, limits_of
from ._sandbox import Sandbox
from ._values import plain
from ._wire import ANY_NODE, Wire, check_id, fields, from_wire
from .errors import Blame, failure
from .nodes import ClusterStatus, NodeUsage
from .rollouts import JobSummary, Page, RolloutSummary, StepMatch, StepOutcome
from .types import (
    Backend,
    Data,
    DeadlineAction,
    FaultKind,
    History,
    IfExists,
    Labels,
    NetworkRules,
    OutputChunk,
    Priority,
    SandboxDetails,
    SandboxInfo,
    SandboxStatus,
    Trajectory,
)


def _selection(call: str, name: str | None, labels: Labels | None) -> Wire:
    if (name is None) == (labels is None) or (name is None and not labels):
        raise failure("invalid", f"Invalid arguments of {call}: give a name, or at least one label.")
    return fields(call, name=name, labels=labels)


class Client(CallMethods):
    def __init__(self, link: Link, languages: Mapping[str, Wire] | None = None) -> None:
        self._link = link
        self._opener = Opener(link)
        self._archive = Archive(link)
        self._calls = Calls(link, languages or {})

    @property
    def images(self) -> Images:
        return Images(self._link, self)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self._link)

    @property
    def projects(self) -> Projects:
        return Projects(self._link)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A client holds the cluster's credential, so it is not pickled. Connect in each process."
        )

    async def sandbox(
        self,
        name: str | None = None,
        *,
        if_exists: IfExists | None = None,
        backend: Backend | None = None,
        image: str | None = None,
        layers: Sequence[str] | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        processes_max: int | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        shell_init: str | None = None,
        labels: Labels | None = None,
        idle_timeout_ms: float | None = None,
        lifetime_ms: float | None = None,
        deadline_ms: float | None = None,
        on_deadline: DeadlineAction | None = None,
        priority: Priority | None = None,
        pause_after_ms: float | None = None,
        paused_timeout_ms: float | None = None,
        network: NetworkRules | None = None,
    ) -> Sandbox:
        """Creates a sandbox, or takes over the one of that name: its earlier worker is fenced off."""
        request = fields("sandbox", name=name, if_exists=if_exists, labels=labels, secrets=secrets)
        request["options"] = fields(
            "sandbox",
            backend=backend,
            image=image,
            layers=layers,
            cpus=cpus,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            processes_max=processes_max,
            env=env,
            shell_init=shell_init,
            idle_timeout_ms=idle_timeout_ms,
            lifetime_ms=lifetime_ms,
            deadline_ms=deadline_ms,
            on_deadline=on_deadline,
            priority=priority,
            pause_after_ms=pause_after_ms,
            paused_timeout_ms=paused_timeout_ms,
            network=network,
        )
        return Sandbox(self._link, await self._opener.open(request), name is not None, request.get("secrets"))

    async def host(
        self,
        name: str,
        *,
        files: Mapping[str, Data] | None = None,
        entry: str | None = None,
        input: object = None,
        allow: Sequence[str] | None = None,
        tasks_allow: Sequence[str] | None = None,
        quota: Limits | None = None,
        timeout_ms: float | None = None,
        if_exists: IfExists | None = None,
        backend: Backend | None = None,
        image: str | None = None,
        layers: Sequence[str] | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> HostedRollout:
        """Runs an agent loop in a sandbox, where it needs no trainer, or joins the one of that name."""
        opening = fields("host", name=name, if_exists=if_exists, labels=labels, secrets=secrets)
        limits = None if quota is None else limits_of(quota)
        loop = fields(
            "host",
            entry=entry,
            input=input,
            allow=allow,
            tasks_allow=tasks_allow,
            quota=limits,
            timeout_ms=timeout_ms,
        )
        sandbox = fields(
            "host",
            backend=backend,
            image=image,
            layers=layers,
            cpus=cpus,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            env=env,
        )
        return await host(self, opening, program_of(files, opening, loop, sandbox))

    async def branch(
        self,
        original: str,
        *,
        at: int | None = None,
        attempt: int | None = None,
        name: str | None = None,
        if_exists: IfExists | None = None,
        labels: Labels | None = None,
        copy_labels: bool | None = None,
        secrets: Mapping[str, str] | None = None,
        if_different: Literal["fail", "continue"] | None = None,
        exact: bool | None = None,
        gap_max_ms: float | None = None,
        idle_timeout_ms: float | None = None,
        lifetime_ms: float | None = None,
        source: HistorySource | None = None,
        before_step: BeforeStep | None = None,
    ) -> Branch:
        """A new rollout that begins with recorded steps of `original`, run again. The original is only read."""
        settings = fields(
            "branch",
            at=at,
            attempt=attempt,
            name=name,
            if_exists=if_exists,
            labels=labels,
            copy_labels=copy_labels,
            secrets=secrets,
            if_different=if_different,
            exact=exact,
            gap_max_ms=gap_max_ms,
            idle_timeout_ms=idle_timeout_ms,
            lifetime_ms=lifetime_ms,
        )
        return await branch(self._link, source or self, original, settings, before_step)

    async def attach(self, name: str) -> Sandbox:
        """A handle on a sandbox as it is now: no fast-forward, and no fencing."""
        found = await self._link.ask("find", fields("attach", name=name))
        return Sandbox(self._link, {**found, "resumed": True}, named=True)

    async def info(self, name: str) -> SandboxDetails:
        """The latest attempt under that name, as it is now. Only reads."""
        found = await self._link.ask("find", fields("info", name=name))
        return from_wire(SandboxDetails, {**found["sandbox"], "network": found.get("network")})

    async def annotate(self, name: str, values: Mapping[str, object]) -> SandboxInfo:
        """Lays `values` over the sandbox's annotations, also after it has ended."""
        request = {**fields("annotate", name=name), "values": plain(values, "annotations")}
        return from_wire(SandboxInfo, (await self._link.ask("annotate", request))["sandbox"])

    async def history(self, name: str, *, attempt: int | None = None) -> History:
        """The steps of the latest attempt, or of the one named, with their results."""
        return await read_history(self._link, fields("history", name=name, attempt=attempt))

    async def trajectory(
        self, name: str, *, attempt: int | None = None, after: int | None = None
    ) -> Trajectory:
        """One attempt's events as they are stored, with no payload fetched."""
        return await read_trajectory(
            self._link, fields("trajectory", name=name, attempt=attempt, after=after)
        )

    def bytes(self, sandbox: SandboxInfo, payload: Payload) -> AsyncIterator[builtins.bytes]:
        """A payload that an event of that attempt holds or names, piece by piece."""
        return Channel(self._link, sandbox.name, sandbox.id, ANY_NODE).chunks(payload)

    def output(self, sandbox: SandboxInfo, step: int) -> AsyncIterator[OutputChunk]:
        """What a command of that attempt writes, from its start and as it comes, until the step ends."""
        return read_output(Channel(self._link, sandbox.name, sandbox.id, sandbox.node), plain(step, "step"))

    async def list(
        self, *, labels: Labels | None = None, statuses: Sequence[SandboxStatus] | None = None
    ) -> builtins.list[SandboxInfo]:
        """The latest attempt of each name that matches, in the order of creation."""
        request = fields("list", labels=labels, statuses=statuses)
        return [
            from_wire(SandboxInfo, row) for row in await self._link.all_rows("list", request, "sandboxes")
        ]

    async def rollouts(
        self,
        *,
        labels: Labels | None = None,
        statuses: Sequence[SandboxStatus] | None = None,
        blame: Blame | None = None,
        name: str | None = None,
        parent_id: str | None = None,
        order: Literal["oldest", "newest"] | None = None,
        after: str | None = None,
        limit: int | None = None,
        on_progress: IndexListener | None = None,
    ) -> Page[RolloutSummary]:
        """A page of summaries, of the latest attempt of each name. `name` is a part of one."""
        query = fields(
            "rollouts",
            labels=labels,
            statuses=statuses,
            blame=blame,
            name=name,
            parent_id=parent_id,
            order=order,
            after=after,
            limit=limit,
        )
        return await self._archive.page("rollouts", RolloutSummary, query, on_progress)

    async def jobs(
        self,
        *,
        by: str | None = None,
        labels: Labels | None = None,
        after: str | None = None,
        limit: int | None = None,
        on_progress: IndexListener | None = None,
    ) -> Page[JobSummary]:
        """A page of rollouts grouped by the label `by`, the newest group first."""
        query = fields("jobs", by=by, labels=labels, after=after, limit=limit)
        return await self._archive.page("jobs", JobSummary, query, on_progress)

    async def search(
        self,
        text: str | None = None,
        *,
        in_: Literal["input", "output"] | None = None,
        labels: Labels | None = None,
        outcome: StepOutcome | None = None,
        blame: Blame | None = None,
        after: str | None = None,
        limit: int | None = None,
        on_progress: IndexListener | None = None,
    ) -> Page[StepMatch]:
        """A page of the steps that match, of all attempts, the newest rollout first."""
        query = fields(
            "search",
            text=text,
            in_=in_,
            labels=labels,
            outcome=outcome,
            blame=blame,
            after=after,
            limit=limit,
        )
        return await self._archive.page("search", StepMatch, query, on_progress)

    async def stop(self, name: str | None = None, *, labels: Labels | None = None) -> int:
        """Stops a sandbox, whichever worker holds it, or every live one with the labels. A name counts as 1."""
        request = {**_selection("stop", name, labels), "caller": self._link.caller}
        if name is None:
            return sum(reply["stopped"] for reply in await self._until_none_remain("stop-matching", request))
        await self._link.ask("stop", request)
        return 1

    async def pause(self, name: str | None = None, *, labels: Labels | None = None) -> int:
        """Freezes and pages out a sandbox, or every live one with the labels. Gives how many are paused."""
        request = {**_selection("pause", name, labels), "caller": self._link.caller, "requestId": random_id()}
        if name is None:
            return int((await self._until_none_remain("pause-matching", request))[-1]["paused"])
        return int((await ask_until_settled(self._link, "pause", request))["status"] == "paused")

    async def wake(self, name: str | None = None, *, labels: Labels | None = None) -> int:
        """Wakes without a step, so that background processes and open steps go on. A live name counts as 1."""
        request = {**_selection("wake", name, labels), "caller": self._link.caller}
        if name is None:
            return sum(reply["woken"] for reply in await self._until_none_remain("wake-matching", request))
        return int((await ask_until_settled(self._link, "wake", request))["status"] == "running")

    async def delete(self, name: str | None = None, *, labels: Labels | None = None) -> int:
        """Stops the sandboxes if need be, and removes the history of all their attempts. Gives how many."""
        chosen = _selection("delete", name, labels)
        requests = [chosen]
        if name is None:
            # The index may be behind, so the node checks the labels again as it deletes.
            requests = [{"name": found.name, **chosen} for found in await self.list(labels=labels)]
        return sum([(await self._link.ask("delete", request))["deleted"] for request in requests])

    async def status(self) -> ClusterStatus:
        """The nodes, and how full the store is."""
        return from_wire(ClusterStatus, await self._link.ask("status", {}))

    async def usage(self, node: str, *, limit: int | None = None) -> NodeUsage:
        """What one node's sandboxes ask for and use, with its `limit` largest."""
        return from_wire(NodeUsage, await self._ask_node(node, "usage", fields("usage", limit=limit)))

    async def drain(self, node: str, *, evict: bool = False, undo: bool = False) -> int:
        """Has a node take no new sandboxes. Gives how many it still holds."""
        if evict and undo:
            raise failure("invalid", "Invalid options of drain: give evict or undo, not both.")
        return int(
            (await self._ask_node(node, "drain", fields("drain", drain=not undo, evict=evict)))["sandboxes"]
        )

    async def fault(self, name: str, kind: FaultKind) -> SandboxInfo:
        """Inflicts one of the platform's failures on a sandbox, to test how a trainer masks it."""
        return from_wire(
            SandboxInfo, (await self._link.ask("fault", fields("fault", name=name, kind=kind)))["sandbox"]
        )

    async def close(self) -> None:
        """Lets go of all sandboxes, and stops none. Calls that are under way raise `closed`."""
        await self._link.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask_node(self, node: str, operation: str, request: Wire) -> Wire:
        check_id(node, "node")
        if all(known.node != node for known in (await self.status()).nodes):
            raise failure("not-found", f'There is no node "{node}". "rollbox status" lists them.')
        return await self._link.ask(operation, request, Route(node), pinned=True)

    async def _until_none_remain(self, operation: str, request: Wire) -> builtins.list[Wire]:
        replies = []
        poll = Poll(self._link)
        fewest, progress_at_ms = math.inf, 0.0
        while True:
            replies.append(await self._link.ask(operation, request))
            remaining = replies[-1]["remaining"]
            if remaining == 0:
                return replies
            if remaining < fewest:
                fewest, progress_at_ms = remaining, now_ms()
            if now_ms() - progress_at_ms >= self._link.retry_for_ms:
                message = 'Some sandboxes with these labels were not reached. Check "rollbox status", then call again.'
                raise failure("unavailable", message, remaining=remaining)
            await poll.again()
