"""Starting a hosted loop, or finding the one that runs.

A trainer may die between any two lines here, and two may run them at once: each line can be repeated, and the steps
are keyed, on a handle that fences nobody. sdk/client/hosted-start.ts does the same, so either SDK can join the other.
"""

import asyncio
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from ._commands import command_draft
from ._hosted import HostedRollout, delete_project_of, project_name_of
from ._sandbox import Sandbox
from ._values import bytes_of
from ._wire import Wire
from .errors import RollboxError, failure
from .hosted._bundle import client_zip
from .types import Data, SandboxInfo

if TYPE_CHECKING:
    from ._client import Client

_HOUR_MS = 3_600_000
_FILES_MAX = 256
_TIMEOUT_MS = 24 * _HOUR_MS
#: The sub-project and its credential outlast the loop's time limit by this, for start-up and excused stalls.
_GRACE_MS = _HOUR_MS
_TIMEOUT_MS_MAX = 30 * 24 * _HOUR_MS - _GRACE_MS
#: The loop's step keeps the host busy, so this counts only before and after it.
_IDLE_TIMEOUT_MS = 600_000
_OUTPUT_BYTES_MAX = 16 * 1024 * 1024
_OPENINGS_MAX = 8
_LOOP_KEY = "loop"
_CLIENT_PATH, _PROGRAM_FOLDER = "/tmp/hosted/client.zip", "/tmp/hosted/program"
_URL_INSIDE = "nats://rollbox.internal:4222"


@dataclass(frozen=True)
class _Found:
    sandbox: SandboxInfo
    #: The number of the loop's step, once it has been accepted.
    step: int | None
    #: It has no step that a hosted rollout would not have.
    is_host: bool


def _refuse(problem: str) -> NoReturn:
    raise failure("invalid", f"Invalid arguments of host: {problem}.")


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def program_of(files: Mapping[str, Data] | None, opening: Wire, loop: Wire, sandbox: Wire) -> Wire | None:
    """All that is compared when the call is made again. None if the call only joins."""
    if files is None:
        if len(opening) > 1 or loop or sandbox:
            _refuse("give files to start a loop, or the name alone to join one")
        return None
    if not isinstance(files, Mapping) or not 1 <= len(files) <= _FILES_MAX:
        _refuse(f"files must map 1 to {_FILES_MAX} paths to their content. More belong in a layer")
    for path in files:
        if not isinstance(path, str) or "\0" in path or {"", ".", ".."} & set(path.split("/")):
            _refuse(f'{path!r} must be a relative path without "." or ".."')
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", str(loop.get("entry", "agent:main")), re.ASCII):
        _refuse('entry must be like "agent:main"')
    if not all(isinstance(loop.get(key, []), list) for key in ("allow", "tasksAllow")):
        _refuse("allow and tasks_allow must be lists")
    timeout_ms = loop.get("timeoutMs", _TIMEOUT_MS)
    if not isinstance(timeout_ms, int | float) or not 1 <= timeout_ms <= _TIMEOUT_MS_MAX:
        _refuse(f"timeout_ms must be from 1 to {_TIMEOUT_MS_MAX}")
    for variables in sandbox.get("env", {}), opening.get("secrets", {}):
        if not isinstance(variables, dict):
            _refuse("env and secrets must be mappings")
        if "ROLLBOX_TOKEN" in variables:
            _refuse("ROLLBOX_TOKEN is set for the loop by Rollbox")
    try:
        json.dumps(loop.get("input"), allow_nan=False)
    except (TypeError, ValueError):
        _refuse("input must be JSON, with no bytes, NaN or infinity")
    copies = {path: bytes_of(data, f"file {path!r} of host") for path, data in files.items()}
    return {**loop, "files": copies, "sandbox": sandbox}


async def _find(client: "Client", name: str) -> _Found | None:
    try:
        trajectory = await client.trajectory(name)
    except RollboxError as error:
        if error.code == "not-found":
            return None
        raise
    steps = [event for event in trajectory.events if event["type"] == "step-accepted"]
    step = next((event["number"] for event in steps if event.get("key") == _LOOP_KEY), None)
    return _Found(trajectory.sandbox, step, not steps or steps[0].get("key") == "program")


async def _open(client: "Client", request: Wire) -> Wire:
    """Another trainer that opens it at the same moment only makes this one try again."""
    for _ in range(_OPENINGS_MAX - 1):
        try:
            return await client._opener.open(request)
        except RollboxError as error:
            if error.code != "superseded":
                raise
        request = {**request, "ifExists": "resume"}
    return await client._opener.open(request)


async def _compare(box: Sandbox, program: Wire) -> None:
    await box.remember("program", lambda: sorted(program["files"]), inputs=program)


async def _number(accepted: Wire) -> int:
    return int(accepted["number"])


async def _start(client: "Client", opening: Wire, program: Wire) -> HostedRollout:
    archive = await asyncio.to_thread(client_zip)
    network = {"allow": ["rollbox", *program.get("allow", [])]}
    options = {**program["sandbox"], "network": network, "idleTimeoutMs": _IDLE_TIMEOUT_MS}
    request = {**opening, "options": options}
    resumed = (await _open(client, {**request, "secrets": None}))["resumed"]
    box = await client.attach(opening["name"])
    await _compare(box, program)

    timeout_ms = program.get("timeoutMs", _TIMEOUT_MS)
    expires_in_ms = timeout_ms + _GRACE_MS
    creation = {"name": project_name_of(box.id), "quota": program.get("quota"), "expiresInMs": expires_in_ms}
    project = await client.projects._one(
        "project-create", {**creation, "allow": program.get("tasksAllow", [])}
    )
    issued = await client.credentials.issue(project=project.id, expires_in_ms=expires_in_ms)
    # The project is named after the sandbox's id, so its credential can only come with a second opening.
    secrets = {**opening.get("secrets", {}), "ROLLBOX_TOKEN": issued.token}
    await _open(client, {**request, "ifExists": "resume", "secrets": secrets})

    await asyncio.gather(
        box.files.write(_CLIENT_PATH, archive, key=f"client-{_short_digest(archive)}"),
        *(
            box.files.write(f"{_PROGRAM_FOLDER}/{path}", data, key=f"file-{_short_digest(path.encode())}")
            for path, data in program["files"].items()
        ),
    )
    asked: dict[str, Any] = {"entry": program.get("entry", "agent:main"), "input": program.get("input")}
    # Not a background process: a sandbox that has only those is idle, and may be paused or expire.
    draft = command_draft(
        "exec",
        ["python3", "-u", _CLIENT_PATH],
        json.dumps(asked, ensure_ascii=False, separators=(",", ":")),
        cwd=_PROGRAM_FOLDER,
        env={"ROLLBOX_URL": program["sandbox"].get("env", {}).get("ROLLBOX_URL", _URL_INSIDE)},
        timeout_ms=timeout_ms,
        output_bytes_max=_OUTPUT_BYTES_MAX,
    )
    return HostedRollout(client, box, await box._steps.run(draft, _LOOP_KEY, _number, prompt=True), resumed)


async def host(client: "Client", opening: Wire, program: Wire | None) -> HostedRollout:
    name, if_exists = opening.get("name", ""), opening.get("ifExists", "resume")
    found = await _find(client, name)
    if found and if_exists == "resume":
        if not found.is_host:
            raise failure("invalid", f'"{name}" is a sandbox, but no hosted rollout. Use another name.')
        if found.step is not None:
            box = await client.attach(name)
            if program:
                await _compare(box, program)
            return HostedRollout(client, box, found.step, True)
        # A host that expired before its loop began has run nothing, so nothing would run twice.
        if found.sandbox.status == "expired":
            if_exists = "restart"
    if not program:
        raise failure("not-found", f'No loop has been started as "{name}". Give files to start one.')
    if found and if_exists == "restart":
        await delete_project_of(client, found.sandbox.id)
    return await _start(client, {**opening, "ifExists": if_exists}, program)
