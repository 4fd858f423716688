"""From the arguments of a call to its program, and from its outcome to what the caller gets."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ._call_transport import CallTransport, Delivered
from ._limits import CHUNK_BYTES
from ._link import Link
from ._results import result_from
from ._values import decode_value
from ._wire import Wire, fields
from .calls import BatchInput, BatchResult, CallInput, CallResult, Language, LanguageChoice
from .errors import failure
from .types import HistoryCall, InputResult, SandboxInfo

_NOT_RUN = {
    **dict.fromkeys(("stdout", "stderr"), b""),
    **dict.fromkeys(("stdoutSizeBytes", "stderrSizeBytes", "durationMs", "cpuMs", "cpuWaitMs"), 0),
    "truncated": False,
}


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _as_wire(given: object, kind: type[Language] | type[CallInput], what: str) -> Wire:
    if isinstance(given, Mapping):
        try:
            given = kind(**given)
        except TypeError as error:
            raise failure("invalid", f"Invalid {what}: {error}.") from None
    if not isinstance(given, kind):
        raise failure("invalid", f"Invalid {what}: expected a {kind.__name__}, or a dict of its fields.")
    return fields(what, **_fields_of(given))


def definitions_of(languages: Mapping[str, Language | Mapping[str, Any]] | None) -> dict[str, Wire]:
    if not isinstance(languages, Mapping | None):
        raise failure("invalid", "Invalid languages: expected a dict from names to definitions.")
    return {
        name: _as_wire(given, Language, f"language {name!r}") for name, given in (languages or {}).items()
    }


def _input_of(given: BatchInput, call: str) -> Wire:
    is_stdin = isinstance(given, str | bytes | bytearray | memoryview)
    return fields(call, stdin=given) if is_stdin else _as_wire(given, CallInput, f"input of {call}")


def _batch_result(outcome: Wire, replayed: bool) -> BatchResult:
    def of_input(run: Wire) -> InputResult:
        common = _fields_of(result_from(run, run["stdout"], run["stderr"], replayed))
        common["ok"] = common["ok"] and run.get("matched") is not False
        return InputResult(**common, files=run["files"], matched=run.get("matched"))

    results = [of_input(run) for run in outcome["runs"]]
    end = outcome.get("compile")
    compiled = result_from(end, end["stdout"], end["stderr"], replayed) if end else None
    return BatchResult(bool(results) and all(result.ok for result in results), compiled, results, replayed)


class Calls:
    def __init__(self, link: Link, languages: Mapping[str, Wire]) -> None:
        self._link = link
        self._languages = languages

    async def one(self, language: LanguageChoice, given: CallInput, options: Wire) -> CallResult:
        outcome, replayed = await self._send(language, [_input_of(given, "call")], options)
        runs = outcome["runs"] or [
            {**outcome["compile"], **_NOT_RUN, "files": dict.fromkeys(options.get("returnFiles", []))}
        ]
        batch = _batch_result({**outcome, "runs": runs}, replayed)
        return CallResult(**_fields_of(batch.results[0]), compile=batch.compile)

    async def batch(
        self, language: LanguageChoice, inputs: Sequence[BatchInput], options: Wire
    ) -> BatchResult:
        if not isinstance(inputs, Sequence) or isinstance(inputs, str | bytes | bytearray | memoryview):
            raise failure("invalid", "Invalid inputs of call_batch: expected a list.")
        listed = [_input_of(given, "call_batch") for given in inputs]
        return _batch_result(*await self._send(language, listed, options))

    async def _send(self, language: LanguageChoice, inputs: list[Wire], options: Wire) -> Delivered:
        identity = {name: options.pop(name, None) for name in ("key", "parent", "job")}
        if isinstance(language, str):
            chosen = self._languages.get(language) or fields("call", language=language)["language"]
        else:
            chosen = _as_wire(language, Language, "language")
        program = {"language": chosen, **options, "inputs": inputs}
        return await CallTransport(self._link, identity, program).deliver()


async def _read_record(link: Link, key: str) -> Wire | None:
    chunks: list[bytes] = []
    while True:
        reply = await link.ask("call-record", {"key": key, "index": len(chunks)})
        if reply.get("data") is None:
            return None
        chunks.append(reply["data"])
        if len(chunks) * CHUNK_BYTES >= reply["sizeBytes"]:
            record: Wire = decode_value(b"".join(chunks))
            return record


async def read_calls(link: Link, sandbox: SandboxInfo) -> list[HistoryCall]:
    keys: list[str] = []
    after = 0
    while after is not None:
        page = await link.ask("call-list", {"name": sandbox.name, "id": sandbox.id, "after": after})
        keys += page["keys"]
        after = page["next"]
    calls = []
    for key in dict.fromkeys(keys):
        record = await _read_record(link, key)
        # Another call may have won the key.
        if record and record.get("parent") == sandbox.name:
            batch = _batch_result(record["outcome"], False)
            about = key, record["caller"], record["atMs"], record["program"]
            calls.append(HistoryCall(*about, batch.ok, batch.compile, batch.results))
    return calls
