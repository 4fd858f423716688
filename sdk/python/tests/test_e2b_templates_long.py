"""Template builds, by the real `e2b` package on a real node."""

import asyncio
import os
import uuid

import pytest
from e2b import AsyncSandbox, AsyncTemplate, BuildException, Sandbox, Template, wait_for_port
from real_node import until

DOCKERFILE = """
FROM base
ARG WHERE=/srv
ENV APP="$WHERE/my app"
WORKDIR $APP
COPY . .
COPY --chmod=600 src/*.py /etc/only.py
USER grader
RUN id -un > /tmp/built-by
CMD ["python3"]
"""


@pytest.fixture
def alias(gateway, sync_client):
    unique = f"t-{uuid.uuid4().hex}"
    yield unique
    for image in sync_client.images.list():
        if unique in image.name:
            sync_client.images.remove(image.name)


def test_a_dockerfile_with_its_context(alias, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/é.py").write_text(alias)
    (tmp_path / "large").write_bytes(os.urandom(9 << 20))
    (tmp_path / "ignored").touch()
    (tmp_path / ".dockerignore").write_text("ignored\n")
    template = Template(file_context_path=tmp_path).from_dockerfile(DOCKERFILE)
    assert not Template.exists(alias)
    built = Template.build(template, alias, tags=["v1", "default"], memory_mb=256)
    assert Template.exists(alias)
    assert Template.assign_tags(f"{alias}:v1", "stable").build_id == built.build_id
    Template.remove_tags(alias, "v1")
    assert [tag.tag for tag in Template.get_tags(alias)] == ["default", "stable"]

    with Sandbox.create(alias) as box:
        script = "pwd; id -un; cat /tmp/built-by; ls . src; stat -c '%a %s' /etc/only.py large"
        assert box.commands.run(script).stdout.split("\n") == [
            *("/srv/my app", "grader", "grader", ".:", "large", "src", "", "src:", "é.py"),
            *(f"600 {len(alias)}", f"644 {9 << 20}", ""),
        ]
    assert Sandbox.delete_snapshot(alias)
    assert not Template.exists(alias)


async def test_many_workers_build_one_name_and_find_its_server_up(alias):
    template = AsyncTemplate().from_base_image().run_cmd(f"echo {alias} > page")
    template = template.set_start_cmd("python3 -m http.server 8000", wait_for_port(8000))
    builds = await asyncio.gather(*(AsyncTemplate.build(template, alias) for _ in range(16)))
    assert len({build.build_id for build in builds}) == 16
    fetch = "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:8000/page').read().decode())"
    for reference in (alias, f"{alias}:{builds[0].build_id}"):
        async with await AsyncSandbox.create(reference) as box:
            assert (await box.commands.run(f'python3 -c "{fetch}"')).stdout.strip() == alias


def test_a_build_in_the_background_on_another_template(alias):
    Template.build(Template().from_image("base").set_envs({"WORD": alias}), f"{alias}-below")
    template = Template().from_template(f"{alias}-below").skip_cache().run_cmd("echo $WORD > word")
    build = Template.build_in_background(template, alias)
    until("it has ended", lambda: Template.get_build_status(build).status.value in ("ready", "error"))
    assert Template.alias_exists(alias)
    with Sandbox.create(alias) as box:
        assert box.files.read("word") == f"{alias}\n"
    Template.delete(alias)
    assert not Template.exists(alias)


def test_a_failure_after_endless_output_still_has_its_cause(alias):
    log = []
    template = Template().from_base_image().run_cmd("seq 200000; echo cause; exit 3")
    with pytest.raises(BuildException, match=r"(?s)step 1: .*exit code 3.*\| cause"):
        Template.build(template, alias, on_build_logs=lambda entry: log.append(entry.message))
    assert any(line.startswith("Further output is left out") for line in log)
