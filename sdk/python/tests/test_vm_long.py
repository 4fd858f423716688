"""A full VM on a boot sector's system, which shows each key and each serial byte, in a store of its own."""

import pytest
from real_node import CHECKOUT, RealNode

import rollbox

#: The store borrows the base image and the built programs, which would take minutes to make again.
PREPARE = f"""
import {{ cpSync, existsSync, mkdirSync, symlinkSync }} from 'node:fs';
import {{ ensureBaseImage }} from '{CHECKOUT.as_uri()}/dist/backends/images/base.js';
import {{ layerPath, readImage, saveImage }} from '{CHECKOUT.as_uri()}/dist/backends/images/store.js';
import {{ writeTinyDisk }} from '{CHECKOUT.as_uri()}/dist/backends/vm/testing/tiny-disk.js';
const [shared, store] = process.argv.slice(1);
await ensureBaseImage({{ store: shared }});
const base = await readImage(shared, 'base');
mkdirSync(`${{store}}/layers`, {{ recursive: true }});
for (const layer of base.layers) symlinkSync(layerPath(shared, layer), layerPath(store, layer));
for (const built of ['programs', 'nats'].filter((name) => existsSync(`${{shared}}/${{name}}`)))
  cpSync(`${{shared}}/${{built}}`, `${{store}}/${{built}}`, {{ recursive: true }});
mkdirSync(`${{shared}}/machine-cache`, {{ recursive: true, mode: 0o700 }});
symlinkSync(`${{shared}}/machine-cache`, `${{store}}/machine-cache`);
await saveImage(store, base);
await writeTinyDisk('tiny.raw');"""


@pytest.fixture(scope="module")
def own_client():
    node = RealNode()
    shared, store = node.env["ROLLBOX_STORE"], str(node.folder / "store")
    node.env["ROLLBOX_STORE"] = store
    try:
        node.succeed("node", "--input-type=module", "-e", PREPARE, shared, store)
        node.up()
        node.cli("image", "import", "tiny.raw")
        with rollbox.sync.connect(node.file["url"], token=node.file["token"]) as client:
            yield client
    finally:
        node.remove()


def test_the_screen_the_keyboard_the_mouse_and_the_serial_port(own_client):
    box = own_client.sandbox("screen", backend="vm", image="tiny", memory_mb=32)
    booted = box.serial.read(until="count 0\r\n", timeout_ms=180_000)
    box.keyboard.type("ab")
    box.keyboard.press("shift+c")
    typed = box.serial.read(offset=booted.next_offset, until="C", timeout_ms=180_000)
    box.serial.write("serial")
    echoed = box.serial.read(offset=typed.next_offset, until="serial", timeout_ms=180_000)
    box.mouse.drag(1, 1, 20, 20, hold="ctrl")
    picture = box.screenshot()
    box.stop()
    assert (typed.text, echoed.text, echoed.found, picture[:4]) == ("abC", "serial", True, b"\x89PNG")
    values = [step.value for step in own_client.history("screen").steps if step.value]
    assert values == [booted, typed, echoed, picture]
    with pytest.raises(rollbox.CallerError, match="cannot be repeated"):
        own_client.branch("screen")


def test_collection_keeps_what_has_a_name(own_client):
    report = own_client.images.gc(dry_run=True)
    assert (report.dry_run, report.layers, report.kept_layers > 0) == (True, 0, True)
