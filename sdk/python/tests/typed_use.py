"""Never run. The type checker proves with it that both APIs are typed, and refuse what is wrong."""

from collections.abc import Iterator

from typing_extensions import assert_type

import rollbox


async def sample() -> list[int]:
    return [1]


async def use_async() -> None:
    box = await (await rollbox.connect()).sandbox("name", memory_mb=64)
    assert_type(await box.exec("true", timeout_ms=1), rollbox.CommandResult)
    assert_type(await box.remember("a", sample), list[int])
    assert_type(await box.remember("b", lambda: "text"), str)
    assert_type(await box.fork(2), list[rollbox.Sandbox])


def use_sync() -> None:
    box = rollbox.sync.connect(project="p").sandbox("name", memory_mb=64)
    assert_type(box.exec("true", timeout_ms=1), rollbox.CommandResult)
    assert_type(box.remember("b", lambda: "text"), str)
    assert_type(box.fork(2), list[rollbox.sync.Sandbox])
    assert_type(box.spawn("true").output(), Iterator[rollbox.OutputChunk])
    box.exec("true", timeout_ms="long")  # type: ignore[arg-type]
