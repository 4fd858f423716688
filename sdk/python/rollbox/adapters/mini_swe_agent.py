"""An environment for mini-swe-agent: `environment_class: rollbox.adapters.mini_swe_agent.RollboxEnvironment`."""

import asyncio
import os
import threading
import weakref
from typing import Any

from minisweagent.exceptions import Submitted

from .. import sync
from ..errors import WorkloadError
from ..sync._bridge import run
from ._options import SandboxOptions, return_code

_SUBMIT_MARKER = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
#: Linux's limit on one argument.
_ARGUMENT_BYTES = 128 * 1024
#: Shorter values cannot be masked.
_SECRET_BYTES_MIN = 4
#: A node that is away must not hold up the process's exit. The sandbox then expires by itself.
_STOP_TIMEOUT_S = 60
_UNAME_FLAGS = {"system": "-s", "node": "-n", "release": "-r", "version": "-v", "machine": "-m"}


class RollboxEnvironmentConfig(SandboxOptions):
    #: It must not be in use: the agent does not remember its samples, so it cannot resume.
    name: str | None = None
    cwd: str = ""
    user: str | None = None
    #: Variables of this process, passed on as secrets. `env` wins.
    forward_env: tuple[str, ...] = ()
    #: In seconds.
    timeout: float = 30
    interpreter: tuple[str, ...] = ("bash", "-lc")
    output_bytes_max: int = 16 * 1024**2


def _release(client: sync.Client, sandbox: sync.Sandbox, owner_pid: int) -> None:
    if threading.current_thread().name == "rollbox":
        # The collector may run on the SDK's own thread, which must not block.
        threading.Thread(target=_release, args=(client, sandbox, owner_pid)).start()
    elif os.getpid() == owner_pid:
        with client:
            run(lambda: asyncio.wait_for(sandbox._inner.stop(), _STOP_TIMEOUT_S))


def _failed(reason: str, output: str = "") -> dict[str, Any]:
    return {"output": output, "returncode": -1, "exception_info": reason}


class RollboxEnvironment:
    """A PlatformError is raised, and ends the run with that exit status. The agent never sees it as output."""

    def __init__(self, **options: Any) -> None:
        self.config = config = RollboxEnvironmentConfig(**options)
        arguments = {**config.for_sandbox(harness="mini-swe-agent"), "secrets": {}}
        for variable in config.forward_env:
            if variable not in config.env and (value := os.environ.get(variable)) is not None:
                arguments["secrets" if len(value) >= _SECRET_BYTES_MIN else "env"][variable] = value
        self.client = sync.connect(project=config.project)
        try:
            self.sandbox = self.client.sandbox(config.name, if_exists="fail", **arguments)
        except BaseException:
            self.client.close()
            raise
        # mini-swe-agent's runners never call `cleanup`.
        self._release = weakref.finalize(self, _release, self.client, self.sandbox, os.getpid())
        # In `cwd`, so that a wrong one is an error here, and not the answer to every command.
        script = "; ".join(f"uname {flag}" for flag in _UNAME_FLAGS.values())
        try:
            uname = self.sandbox.exec(script, cwd=config.cwd or None, user=config.user)
        except WorkloadError:
            self.cleanup()
            raise
        self._uname = dict(zip(_UNAME_FLAGS, uname.stdout.splitlines(), strict=False))

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        command = action.get("command", "").encode(errors="replace")
        if b"\0" in command or len(command) >= _ARGUMENT_BYTES:
            return _failed(f"A command must be shorter than {_ARGUMENT_BYTES} bytes, and have no NUL.")
        timeout = timeout or self.config.timeout
        try:
            result = self.sandbox.exec(
                [*self.config.interpreter, command.decode()],
                cwd=cwd or self.config.cwd or None,
                user=self.config.user,
                timeout_ms=round(timeout * 1000),
                merge_stderr=True,
                output_bytes_max=self.config.output_bytes_max,
            )
        except WorkloadError as error:
            return _failed(error.message)
        if result.outcome == "timed-out":
            return _failed(f"The command timed out after {timeout:g} seconds.", result.stdout)
        note = ""
        if result.outcome == "out-of-memory":
            note = "The command ran out of memory."
        elif result.truncated:
            note = f"The output had {result.stdout_size_bytes} bytes, and its middle was dropped."
        first, _, submission = result.stdout.lstrip().partition("\n")
        if result.ok and not result.truncated and first.strip() == _SUBMIT_MARKER:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": result.stdout, "returncode": return_code(result), "exception_info": note}

    def get_template_vars(self, **variables: Any) -> dict[str, Any]:
        return {**self.config.model_dump(), **self._uname, **variables}

    def serialize(self) -> dict[str, Any]:
        config = {
            "environment": self.config.model_dump(mode="json"),
            "environment_type": f"{type(self).__module__}.{type(self).__name__}",
        }
        return {"info": {"config": config, "rollbox_sandbox": self.sandbox.name}}

    def cleanup(self) -> None:
        """Stops the sandbox, and keeps its history."""
        self._release()
