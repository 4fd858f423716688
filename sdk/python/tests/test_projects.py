"""Projects and quotas, on a real node."""

import pytest

import rollbox


async def test_a_quota_is_handed_on_used_and_given_back(client, name):
    team = await client.projects.create(name, quota={"sandboxes": 2, "memory_mb": 4096}, expires_in_ms=3.6e6)
    assert (team.id, team.quota.memory_mb) == (rollbox.project_id_of("default", name), 4096)
    assert await client.projects.create(name) == team
    part = await client.projects.create("é part - of it", parent=team.id, quota={"sandboxes": 1})
    assert part.id == rollbox.project_id_of(team.id, "é part - of it")
    with pytest.raises(rollbox.CallerError, match="cannot hand on 2"):
        await client.projects.create("greedy", parent=team.id, quota={"sandboxes": 2})

    async with await rollbox.connect(project=part.id) as inner:
        box = await inner.sandbox()
        with pytest.raises(rollbox.CallerError) as refusal:
            await inner.sandbox()
        assert (refusal.value.code, refusal.value.retryable) == ("quota", True)
        assert (await inner.projects.get()).used == rollbox.ProjectUse(1, 1, 1024, 0)

        team = await client.projects.update(
            team.id, quota={"memory_mb": None, "cpus": 2.5}, never_expire=True
        )
        assert (team.quota, team.expires_at_ms) == (rollbox.Quota(2, 2.5, None, None, None), None)
        assert await client.projects.delete(team.id)
        with pytest.raises(rollbox.CallerError, match="deletion or expiry"):
            await box.exec("true")
    assert not await client.projects.delete(team.id)


def test_the_blocking_twin(sync_client):
    projects = sync_client.projects
    with pytest.raises(rollbox.CallerError, match="memory_mb"):
        projects.create("plain", quota={"memoryMb": 1})
    assert projects.create("plain").id == rollbox.project_id_of("default", "plain") == "plain"
    assert "plain" in [project.id for project in projects.list()]
    assert projects.delete("plain")
