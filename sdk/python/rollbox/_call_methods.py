"""The client's `call` and `call_batch`. docs/calls.md is the reference."""

from collections.abc import Mapping, Sequence

from ._calls import Calls
from ._wire import fields
from .calls import BatchInput, BatchResult, CallInput, CallResult, LanguageChoice
from .types import Data


class CallMethods:
    _calls: Calls

    async def call(
        self,
        language: LanguageChoice,
        code: Data,
        *,
        stdin: Data | None = None,
        args: Sequence[str] | None = None,
        expected: Data | None = None,
        key: str | None = None,
        parent: str | None = None,
        job: str | None = None,
        files: Mapping[str, Data] | None = None,
        return_files: Sequence[str] | None = None,
        image: str | None = None,
        layers: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        merge_stderr: bool | None = None,
        timeout_ms: float | None = None,
        cpu_timeout_ms: float | None = None,
        compile_timeout_ms: float | None = None,
        output_bytes_max: int | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        processes_max: int | None = None,
    ) -> CallResult:
        """Runs a program once, in a warm container that holds nothing of any other call."""
        options = fields(
            "call",
            code=code,
            key=key,
            parent=parent,
            job=job,
            files=files,
            return_files=return_files,
            image=image,
            layers=layers,
            env=env,
            merge_stderr=merge_stderr,
            timeout_ms=timeout_ms,
            cpu_timeout_ms=cpu_timeout_ms,
            compile_timeout_ms=compile_timeout_ms,
            output_bytes_max=output_bytes_max,
            cpus=cpus,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            processes_max=processes_max,
        )
        return await self._calls.one(language, CallInput(stdin, args, expected), options)

    async def call_batch(
        self,
        language: LanguageChoice,
        code: Data,
        inputs: Sequence[BatchInput],
        *,
        stop_on_failure: bool | None = None,
        key: str | None = None,
        parent: str | None = None,
        job: str | None = None,
        files: Mapping[str, Data] | None = None,
        return_files: Sequence[str] | None = None,
        image: str | None = None,
        layers: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        merge_stderr: bool | None = None,
        timeout_ms: float | None = None,
        cpu_timeout_ms: float | None = None,
        compile_timeout_ms: float | None = None,
        output_bytes_max: int | None = None,
        cpus: float | None = None,
        memory_mb: int | None = None,
        disk_mb: int | None = None,
        processes_max: int | None = None,
    ) -> BatchResult:
        """Compiles a program once, and runs it on each input in turn. No run sees another's files."""
        options = fields(
            "call_batch",
            code=code,
            stop_on_failure=stop_on_failure,
            key=key,
            parent=parent,
            job=job,
            files=files,
            return_files=return_files,
            image=image,
            layers=layers,
            env=env,
            merge_stderr=merge_stderr,
            timeout_ms=timeout_ms,
            cpu_timeout_ms=cpu_timeout_ms,
            compile_timeout_ms=compile_timeout_ms,
            output_bytes_max=output_bytes_max,
            cpus=cpus,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            processes_max=processes_max,
        )
        return await self._calls.batch(language, inputs, options)
