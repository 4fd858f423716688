"""Projects' credentials, against a real node."""

import asyncio
import uuid

import pytest

import rollbox


def denied():
    return pytest.raises(rollbox.CallerError, check=lambda error: error.code == "denied")


async def test_a_token_opens_its_project_until_it_is_revoked(client, name):
    project = (await client.projects.create(uuid.uuid4().hex)).id
    issued = await client.credentials.issue(project=project, label="trainer")
    assert issued.token not in repr(issued)
    assert await client.credentials.self() is None
    with denied():
        await rollbox.connect(token=issued.token, project="default")
    with denied():
        await rollbox.connect(token=issued.token[:-1])

    async with await rollbox.connect(token=issued.token) as worker:
        own = await worker.credentials.self()
        assert (own.id, own.project, own.label, own.read_only) == (issued.id, project, "trainer", False)
        assert await client.credentials.list(project=project) == [own]
        box = await worker.sandbox(name=name)
        assert name not in [sandbox.name for sandbox in await client.list()]
        held = asyncio.ensure_future((await box.spawn("sleep 1000")).wait())
        assert await client.credentials.revoke(issued.id) == 1
        with denied():
            await held
        with denied():
            await worker.list()
    await client.projects.delete(project)


def test_the_blocking_client_takes_a_read_only_token_from_the_environment(sync_client, monkeypatch):
    project = sync_client.projects.create(uuid.uuid4().hex).id
    issued = sync_client.credentials.issue(project=project, read_only=True, expires_in_ms=600_000)
    assert issued.expires_at_ms == issued.issued_at_ms + 600_000
    monkeypatch.setenv("ROLLBOX_TOKEN", issued.token)
    with rollbox.sync.connect() as reader:
        assert reader.list() == []
        with denied():
            reader.sandbox()
        assert sync_client.credentials.revoke_all(project) == 1
        with denied():
            reader.list()
