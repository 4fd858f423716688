"""A sandbox for Inspect: `sandbox="rollbox"`, or `("rollbox", IMAGE)`, or a spec with a `RollboxConfig`."""

import errno
import os
import posixpath
import shlex
import uuid
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    sandboxenv,
)
from inspect_ai.util._sandbox.environment import SandboxTimeoutError

from .._client import Client
from .._connect import connect
from .._sandbox import Sandbox
from ..errors import PlatformError, WorkloadError
from ..types import CommandResult
from ._options import SandboxOptions, return_code

_MIB = 1024**2
#: The most that a node allows.
_TIMEOUT_MS_MAX = 30 * 24 * 3600 * 1000
_OUTPUT_BYTES_MAX = 64 * _MIB
#: Well within what one request holds.
_ARGV_BYTES_MAX = 256 * 1024
#: The adapter's own commands may run as root, so the image's PATH has no say. Their errors are read in English.
_OWN_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_FILE_ERRNOS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ENOSPC)


class RollboxConfig(SandboxOptions):
    #: By default the image's, as is `cwd`.
    user: str | None = None
    cwd: str | None = None

    def __hash__(self) -> int:
        """Inspect groups samples by their configuration."""
        return hash((self.image, self.user, self.cwd))


def _file_error(file: str, stderr: str) -> OSError:
    for number in _FILE_ERRNOS:
        if stderr.partition("\n")[0].endswith(f": {os.strerror(number)}"):
            return OSError(number, os.strerror(number), file)
    return OSError(f"Cannot use {file!r}: {stderr.strip()}")


@sandboxenv(name="rollbox")
class RollboxSandbox(SandboxEnvironment):
    """A PlatformError is raised as it is, and so is the sample's error.

    Inspect's own SandboxUnavailableError will not do: the model would see it, go on, and be scored.
    """

    def __init__(self, client: Client, sandbox: Sandbox, config: RollboxConfig) -> None:
        super().__init__()
        self.client = client
        self.sandbox = sandbox
        self.config = config
        #: Raised by every later call, so that a scorer fails though a tool or a solver has swallowed it.
        self._fault: PlatformError | None = None

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> RollboxConfig:
        return RollboxConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is None or isinstance(config, str):
            config = RollboxConfig(image=config or "base")
        if not isinstance(config, RollboxConfig):
            raise TypeError(f"Expected an image's name or a RollboxConfig, not {type(config).__name__}.")
        sample = {"sample": str(metadata["__sample_id__"])} if "__sample_id__" in metadata else {}
        client = await connect(project=config.project)
        try:
            sandbox = await client.sandbox(**config.for_sandbox(harness="inspect", job=task_name, **sample))
        except BaseException:
            await client.close()
            raise
        return {"default": cls(client, sandbox, config)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            own = environment.as_type(cls)
            async with own.client:
                await own.sandbox.stop()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with await connect() as client:
            await (client.stop(id) if id else client.stop(labels={"harness": "inspect"}))

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if self.config.project not in (None, "default"):
            raise NotImplementedError('"rollbox shell" reaches only the default project.')
        command = shlex.join(["rollbox", "shell", self.sandbox.name])
        return SandboxConnection(type="rollbox", command=command, container=self.sandbox.name)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """`timeout_retry` is ignored: no command runs twice."""
        try:
            result = await self._run(
                cmd,
                user,
                cwd,
                stdin=input,
                env=env,
                timeout_ms=round(timeout * 1000) if timeout else _TIMEOUT_MS_MAX,
                output_bytes_max=min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _OUTPUT_BYTES_MAX),
            )
        except WorkloadError as error:
            return ExecResult(False, 126, "", error.message)
        output = result.stdout + result.stderr
        if result.outcome == "timed-out":
            raise SandboxTimeoutError(f"The command timed out after {timeout} s.", output, reason="command")
        if result.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, output)
        if result.exit_code == 126 and output.endswith(f"{cmd[0]}: Permission denied\n"):
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(result.ok, return_code(result), result.stdout, result.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        script = 'mkdir -p -- "$1" && tee -- "$2" > /dev/null'
        command = ["/bin/sh", "-c", script, "sh", posixpath.dirname(file) or ".", file]
        await self._run_on_file(file, command, user, stdin=contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        piece_mib = min(limit // _MIB + 1, 32)
        data = b""
        while True:
            window = [f"bs={_MIB}", f"skip={len(data) // _MIB}", f"count={piece_mib}", "iflag=fullblock"]
            command = ["dd", f"if={file}", *window]
            piece = await self._run_on_file(file, command, user, output_bytes_max=piece_mib * _MIB)
            data += piece
            if len(data) > limit:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
            if len(piece) < piece_mib * _MIB:
                return data.decode() if text else data

    async def _run_on_file(self, file: str, command: list[str], user: str | None, **options: Any) -> bytes:
        """Files go through commands, because `sandbox.files` acts as root and Inspect wants the user's rights."""
        try:
            result = await self._run(command, user, None, env=_OWN_ENV, **options)
        except WorkloadError as error:
            raise _file_error(file, error.message) from error
        if result.outcome == "timed-out":
            raise SandboxTimeoutError(f"Timed out on {file!r}.", reason="command")
        if not result.ok:
            raise _file_error(file, result.stderr or result.outcome)
        return result.stdout_raw

    async def _run(self, argv: list[str], user: str | None, cwd: str | None, **options: Any) -> CommandResult:
        if self._fault:
            raise self._fault
        if any("\0" in word for word in argv):
            # Inspect knows these words of Python's, and shows them to the model as its mistake.
            raise ValueError("embedded null byte")
        argv = [word.encode(errors="replace").decode() for word in argv]
        user = user or self.config.user
        cwd = posixpath.join(self.config.cwd or "", cwd) if cwd else self.config.cwd
        try:
            if len((line := shlex.join(argv)).encode()) > _ARGV_BYTES_MAX:
                argv = ["/bin/sh", f"/tmp/rollbox-argv-{uuid.uuid4().hex}"]
                script = f'command -p rm -- "$0"; exec {line}'
                await self.sandbox.files.write(argv[1], script, mode=0o600, user=user)
            return await self.sandbox.exec(argv, user=user, cwd=cwd, **options)
        except PlatformError as error:
            self._fault = error
            raise
