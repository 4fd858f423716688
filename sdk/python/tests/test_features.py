"""Calls, images, builds, search and branches on a real node, each beside the TypeScript client."""

import asyncio
import io
import json
import tarfile
import uuid

import pytest
from real_node import CHECKOUT

import rollbox
from rollbox import CallerError, CallInput, Language

SHELL = Language(file="main.sh", compile=["sh", "-n", "main.sh"], run=["sh", "main.sh"])


def in_typescript(node, body, *args):
    """What the body of a function of `client` and `args` returns."""
    script = f"""
        import {{ connect }} from '{CHECKOUT.as_uri()}/dist/sdk/index.js';
        const client = await connect();
        console.log(JSON.stringify(await (async (...args) => {{ {body} }})(...process.argv.slice(1))));
        await client.close();"""
    return json.loads(node.succeed("node", "--input-type=module", "-e", script, *args))


def refused(code, match, call, *args, **options):
    with pytest.raises(CallerError, match=match) as caught:
        call(*args, **options)
    assert caught.value.code == code


def test_calls(node, name):
    with rollbox.sync.connect(languages={"checked": SHELL}) as client:
        inputs = ["a", CallInput("b", expected="b\n"), {"stdin": b"c", "expected": "d"}, "e"]
        batch = client.call_batch("checked", "cat", inputs, stop_on_failure=True)
        assert [(run.stdout, run.ok, run.matched) for run in batch.results] == [
            ("a", True, None),
            ("b", True, True),
            ("c", False, False),
        ]
        assert (batch.ok, batch.compile.ok) == (False, True)

        broken = client.call(SHELL, "if", return_files=["out"])
        assert (broken.ok, broken.exit_code, broken.stderr, broken.files) == (False, 2, "", {"out": None})
        assert "yntax" in broken.compile.stderr

        large = bytes(range(256)) * 5000
        client.sandbox(name).stop()
        copied = client.call(
            "checked", "cp in out", files={"in": large}, return_files=["out"], key=name, parent=name
        )
        assert (copied.files, copied.replayed) == ({"out": large}, False)
        (recorded,) = client.history(name).calls
        assert (recorded.key, recorded.ok, recorded.results[0].files) == (name, True, {"out": large})

        refused("invalid", "no language", client.call, "cobol", "")
        refused("invalid", "expected a list", client.call_batch, SHELL, "", "abc")
        refused("invalid", "stdn", client.call_batch, SHELL, "", [{"stdn": ""}])
        refused("invalid", "where its", client.call, SHELL, "", files={"main.sh": ""})


def test_search_and_the_devices_of_a_container(sync_client, name):
    client, labels = sync_client, {"job": name}
    boxes = [client.sandbox(f"{name}/{index}", labels=labels) for index in range(2)]
    box = boxes[0]
    box.exec("echo a needle here; exit 3")
    for call, *args in (
        (box.screenshot,),
        (box.keyboard.type, "a"),
        (box.mouse.click, 1, 1),
        (box.serial.read,),
    ):
        refused("unsupported", "vm|VM", call, *args)
    client.stop(labels=labels)
    client.annotate(box.name, {"reward": 0.5})

    first = client.rollouts(labels=labels, limit=1)
    second = client.rollouts(labels=labels, after=first.next)
    assert [(row.sandbox.name, row.reward) for row in first.rows + second.rows] == [
        (box.name, 0.5),
        (boxes[1].name, None),
    ]
    assert second.next is None
    (job,) = client.jobs(labels=labels).rows
    assert (job.value, job.rollouts, job.reward_mean) == (name, 2, 0.5)
    (match,) = client.search("needle", in_="output", labels=labels, outcome="failed").rows
    assert (match.name, match.exit_code, match.excerpt.match) == (box.name, 3, "needle")
    assert "".join(chunk.text for chunk in client.output(first.rows[0].sandbox, 1)) == "a needle here\n"
    refused("invalid", "limit", client.search, limit=0)


def test_branches_and_keyed_calls_resume_in_the_other_language(node, sync_client, name):
    client, secrets = sync_client, {"TOKEN": "a secret value"}
    box = client.sandbox(name, secrets=secrets, labels={"job": "branched"})
    box.files.write("/large", bytes(600_000))
    box.remember("turn", lambda: "sample")
    reader = box.spawn("cat > /fed", keep_stdin_open=True)
    reader.stdin.write("fed\n")
    reader.stdin.end()
    reader.wait()
    box.shell("echo ran >> /count")
    box.exec("cat /proc/sys/kernel/random/uuid")
    box.stop()
    options = {"secrets": secrets, "gap_max_ms": 0}

    def give_up(step, _box):
        if step == 7:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        client.branch(name, name=f"{name}/python", before_step=give_up, **options)
    client.call(SHELL, "cat", stdin="a", timeout_ms=60_000.0, key=name)
    resumed = in_typescript(
        node,
        """
        const [name] = args;
        const options = { secrets: { TOKEN: 'a secret value' }, gapMaxMs: 0 };
        const compared = { ...options, exact: true, ifDifferent: 'continue' };
        const branch = await client.branch(name, { ...compared, name: `${name}/python` });
        const beforeStep = (step) => step === 7 && Promise.reject(new Error('Given up.'));
        const message = await client.branch(name, { ...options, name: `${name}/typescript`, beforeStep }).catch(String);
        const language = { file: 'main.sh', compile: ['sh', '-n', 'main.sh'], run: ['sh', 'main.sh'] };
        const call = await client.call({ language, code: 'cat', stdin: 'a', timeoutMs: 60000, key: name });
        return [branch.differences[0].recorded, message, call.replayed];""",
        name,
    )
    assert resumed[1:] == ["Error: Given up.", True]
    for begun_in in "python", "typescript":
        branch = client.branch(
            name, name=f"{name}/{begun_in}", exact=True, if_different="continue", **options
        )
        assert (branch.resumed, branch.origin["step"]) == (True, 7)
        assert [(one.step, one.field, one.recorded) for one in branch.differences] == [
            (7, "stdout", resumed[0])
        ]
        assert branch.exec("cat /count /fed; wc -c < /large").stdout == "ran\nfed\n600000\n"
        assert client.history(branch.name).sandbox.step_count == 9
    refused("diverged", "origin.step", client.branch, name, name=branch.name, at=1, **options)

    refused(
        "diverged",
        "step 7",
        client.branch,
        name,
        name=f"{name}/exact",
        exact=True,
        copy_labels=True,
        **options,
    )
    stopped = client.history(f"{name}/exact").sandbox
    assert (stopped.status, stopped.labels) == ("stopped", {"job": "branched"})
    with client.branch(name, at=1, source=client, **options) as early:
        assert early.exec("test -e /large && test ! -e /count").ok
    refused("unsupported", "Supply TOKEN", client.branch, name)
    refused("invalid", "no step 8", client.branch, name, at=8)
    refused("invalid", "name of its own", client.branch, name, name=name)
    refused("invalid", "if_different", client.branch, name, if_different="go")


DOCKERFILE = """
ARG FIRST=base
FROM $FIRST
ARG MARK
ENV B=é 2=two
WORKDIR /app
ADD --chmod=750 tree packed.tgz *.txt ./
RUN <<END
#!/bin/sh
echo "$MARK $B ${TOKEN:+secret}" | tee made
END
"""


def write_context(folder):
    for path in (
        "tree/a",
        "tree/\uff5e",
        "tree/\U0001f600",
        "tree/logs/old",
        "tree/logs/kept",
        "one.txt",
        "x.txt",
    ):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path, encoding="utf-8")
    (folder / "tree/link").symlink_to("a")
    (folder / "two.txt").symlink_to("/tree/a")
    (folder / ".dockerignore").write_text("**/logs\n!tree/logs/kept\n[w-y].txt\n")
    (folder / "Dockerfile").write_text(DOCKERFILE, encoding="utf-8")
    with tarfile.open(folder / "packed.tgz", "w:gz") as archive:
        archive.add(folder / "tree/logs", "../unpacked")


def test_a_build_has_the_cache_keys_of_typescript(node, sync_client, tmp_path):
    images, mark, progress = sync_client.images, f"test-{uuid.uuid4().hex}", []
    write_context(tmp_path)
    built = images.build(
        mark,
        context=tmp_path,
        args={"MARK": mark},
        secrets={"TOKEN": "a secret value"},
        on_progress=progress.append,
    )
    try:
        assert built.steps_run >= 1
        assert (built.workdir, built.env["B"]) == ("/app", "é")
        assert "".join(one.text for one in progress if one.kind == "output") == f"{mark} é secret\n"
        steps = [{"copy": "tree/a", "to": "b", "user": "7:7"}, {"run": ["rm", "made"]}]
        listed = images.build(context=tmp_path, from_=mark, steps=steps)
        assert (listed.steps_run, listed.steps_cached) == (2, 0)
        again = in_typescript(
            node,
            """
            const [context, mark, steps] = args;
            const first = await client.images.build({ context, args: { MARK: mark } });
            const second = await client.images.build({ context, from: mark, steps: JSON.parse(steps) });
            return [first, second].map(({ id, stepsRun }) => [id, stepsRun]);""",
            tmp_path,
            mark,
            json.dumps(steps),
        )
        assert again == [[built.id, 0], [listed.id, 0]]
        assert images.build(context=tmp_path, from_=mark, steps=steps).steps_cached == 2

        added = {change.path for change in images.changes("base", listed.id).changes}
        assert {path[5:] for path in added if path.startswith("/app/")} == {
            *("a", "b", "\uff5e", "\U0001f600", "link", "logs", "logs/kept", "one.txt", "two.txt"),
            *("unpacked", "unpacked/kept", "unpacked/old"),
        }
        assert images.find(mark).id == built.id
        assert mark in [image.name for image in images.list()]
        assert images.define(from_=mark, settings={"workdir": "/"}).workdir == "/"
        assert [one.node for one in images.prefetch(["scratch"])] == [node.file["node"]]
    finally:
        assert images.remove(mark)
    assert (images.find(mark), images.remove(mark)) == (None, False)
    refused("denied", "may not import", images.import_, "no-registry")
    refused("not-found", "no node", images.prefetch, ["base"], nodes=["absent"])


def test_a_build_that_cannot_be_made_says_where(sync_client, tmp_path):
    def build(lines):
        sync_client.images.build(context=tmp_path, dockerfile_text=f"FROM base\n{lines}")

    whole = io.BytesIO()
    with tarfile.open(fileobj=whole, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a"))
    (tmp_path / "damaged.tar").write_bytes(whole.getvalue()[:512] + b"x" * 512)
    (tmp_path / "out").symlink_to(CHECKOUT / "README.md")
    refused("build-failed", r"Dockerfile:2: RUN .* exit code 3.\n  \| why", build, "RUN echo why; exit 3")
    refused("invalid", "Dockerfile:2", build, "FROB a")
    refused("invalid", "outside the context", build, "COPY ../a /")
    refused("not-found", "out is a link to something that is not in the context", build, "COPY out /")
    refused("invalid", "Dockerfile:2: Cannot unpack damaged.tar", build, "ADD damaged.tar /")
    refused("invalid", r"steps\[0\]", sync_client.images.build, steps=[{"rnu": "true"}])
    refused("not-found", "rollbox image import", sync_client.images.build, steps=[], from_="absent")
    refused("invalid", "give context", sync_client.images.build)


async def test_a_cancelled_build_leaves_no_sandbox(client):
    begun = asyncio.Event()
    steps = [{"run": "echo begun; sleep 600"}]
    building = asyncio.create_task(
        client.images.build(
            "cancelled", steps=steps, on_progress=lambda one: one.kind == "output" and begun.set()
        )
    )
    await begun.wait()
    (box,) = await client.list(labels={"rollbox-build": "cancelled"})
    building.cancel()
    with pytest.raises(asyncio.CancelledError):
        await building
    with pytest.raises(CallerError) as caught:
        await client.attach(box.name)
    assert caught.value.code == "not-found"
