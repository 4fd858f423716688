"""The sandbox in which steps run. It has one at a time, and leaves none behind."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from .._limits import OUTPUT_BYTES
from .._sandbox import Sandbox
from .._started import in_background
from .._wire import Wire
from ..errors import RollboxError, WorkloadError
from ..images import BuildProgress
from ..types import CommandResult
from .cargo import Cargo
from .failure import command_failure, workload_failure
from .records import END, Entry, record_of

if TYPE_CHECKING:
    from .._client import Client

_TIMEOUT_MS = 3_600_000
#: Ends the sandbox of a builder that was killed.
_IDLE_TIMEOUT_MS = 900_000
BuildListener = Callable[[BuildProgress], object]


async def _folder_records(path: str) -> AsyncGenerator[bytes, None]:
    yield record_of(Entry("folder-if-missing", path)) + END


class Workbench:
    def __init__(self, client: "Client", options: Wire, on_progress: BuildListener | None) -> None:
        self._client = client
        self._options = options
        self._on_progress = on_progress
        self._timeout_ms = options.get("timeoutMs", _TIMEOUT_MS)
        self._name: str | None = None
        self._box: Sandbox | None = None

    async def perform(self, step: Wire, cargo: Cargo | None, image: str) -> str | None:
        """Performs a step on `image`, or on what the sandbox holds if one is open. None if no file changed."""
        try:
            box = self._box = self._box or await self._open(image)
            result = await self._work(box, step, cargo)
            if result is None:
                return None
            if not result.ok:
                raise command_failure(step, result)
            await box.kill_processes()
            return await box.snapshot()
        except WorkloadError as error:
            raise workload_failure(step, error) from error

    async def close(self) -> None:
        """Its history goes too, as that holds a copy of all that was sent in."""
        name, self._name, self._box = self._name, None, None
        if name is not None:
            await asyncio.shield(in_background(self._client.delete(name)))

    async def _open(self, image: str) -> Sandbox:
        try:
            return await self._create(image)
        except RollboxError as error:
            if error.code != "invalid" or not error.details.get("setting"):
                raise
        # Each step names its own user and folder, and may be the one that mends the image's.
        await self.close()
        mended = await self._client.images.define(from_=image, settings={"user": "root", "workdir": "/"})
        return await self._create(mended.id)

    async def _create(self, image: str) -> Sandbox:
        options = self._options
        self._name = f"rollbox-build/{uuid.uuid4()}"
        creation = in_background(
            self._client.sandbox(
                self._name, image=image, cpus=options.get("cpus"), memory_mb=options.get("memoryMb"), disk_mb=options.get("diskMb"),
                network=options.get("network"),
                secrets=options.get("secrets"), labels={"rollbox-build": options.get("name", "")}, idle_timeout_ms=_IDLE_TIMEOUT_MS,
            )
        )
        try:
            return await asyncio.shield(creation)
        except asyncio.CancelledError:
            # A creation that was abandoned could arrive after its removal.
            await asyncio.wait([creation])
            raise

    async def _work(self, box: Sandbox, step: Wire, cargo: Cargo | None) -> CommandResult | None:
        work, settings = step["work"], step["settings"]
        if work["kind"] == "run":
            return await self._run(box, work, settings)
        if cargo:
            return await self._unpack(box, work["owner"] or "0:0", cargo.batches())
        try:
            await box.files.list(settings["workdir"])
            return None
        except RollboxError as error:
            if error.code not in ("file-not-found", "file-error"):
                raise
        return await self._unpack(box, settings["user"], _folder_records(settings["workdir"]))

    async def _run(self, box: Sandbox, work: Wire, settings: Wire) -> CommandResult:
        if network := self._options.get("network"):
            await box.set_network(**({"allow": []} if work.get("offline") else network))
        if work.get("script") is not None:
            await box.files.write(work["command"][0], work["script"], mode=0o755)
        secrets, listener = self._options.get("secrets", {}), self._on_progress
        return await box.exec(
            work["command"],
            timeout_ms=self._timeout_ms,
            merge_stderr=True,
            user=work["user"],
            cwd=settings["workdir"],
            env={name: value for name, value in (work["args"] | settings["env"]).items() if name not in secrets},
            output_bytes_max=OUTPUT_BYTES,
            on_stdout=(lambda text, _: listener(BuildProgress("output", text))) if listener else None,
        )

    async def _unpack(self, box: Sandbox, owner: str, batches: AsyncGenerator[bytes, None]) -> CommandResult:
        # The guest's own program, which is there whatever the image holds.
        command = ["/proc/self/exe", "--unpack", owner]
        unpacker = await box.spawn(
            command, timeout_ms=self._timeout_ms, merge_stderr=True, user="0:0", cwd="/", keep_stdin_open=True
        )
        ended = in_background(unpacker.wait())
        try:
            async with aclosing(batches):
                async for batch in batches:
                    await unpacker.stdin.write(batch)
                    if ended.done():
                        break
            return await ended
        finally:
            ended.cancel()
