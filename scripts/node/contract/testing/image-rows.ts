// Images that are not built on `base`.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Test } from 'tap';
import type { BackendKind } from '../../../../actors/protocol/options.js';
import { runTool } from '../../../../backends/host/tools.js';
import { importImage } from '../../../../backends/images/import/index.js';
import {
  type Entry,
  busyboxEntries,
  tarOf,
  writeLayout,
} from '../../../../backends/images/testing/tiny-image.js';
import { lendMachineCache } from '../../../../backends/microvm/testing/own-store.js';
import type { Sandbox } from '../../../../sdk/index.js';
import { nodeWithOwnStore } from '../../../testing/own-store.js';

export async function imageRows(t: Test, backend: BackendKind): Promise<void> {
  const { node, folder, store } = await nodeWithOwnStore(t);
  await lendMachineCache(store);
  await node.up();
  const client = await node.connect();

  async function imported(name: string, layers: Entry[][], config?: object): Promise<string> {
    const source = writeLayout(join(folder, name), { layers: layers.map(tarOf), config });
    return (await importImage({ store, scratch: join(folder, 'scratch'), source })).name;
  }

  await t.test('ENV, USER and WORKDIR hold on busybox alone, after a pause and in a fork', async (t) => {
    const tool: Entry = { path: 'opt/t/bin/tool', mode: 0o755, data: '#!/bin/sh\necho tool\n' };
    const config = { Env: ['PATH=/opt/t/bin:/bin', 'ODD=a=b $c'], User: '1234:99', WorkingDir: '/srv/x' };
    const parent = await client.sandbox({
      backend,
      image: await imported('settings', [busyboxEntries(), [tool]], config),
    });
    await writeFile(join(folder, 'upload'), 'uploaded\n');
    await parent.files.upload(join(folder, 'upload'), 'notes');
    let notes = 'uploaded\n';
    async function holds(box: Sandbox, when: string): Promise<void> {
      for (const way of ['exec', 'shell'] as const) {
        const script = `echo ${way} >> notes; echo $(tool) $(id -u):$(id -g) $PWD $PATH "$ODD"; cat /srv/x/notes`;
        const { stdout, stderr } = await box[way](script);
        notes += `${way}\n`;
        t.equal(stdout + stderr, `tool 1234:99 /srv/x /opt/t/bin:/bin a=b $c\n${notes}`, `${way} ${when}`);
      }
    }
    await holds(parent, 'at first');
    await parent.pause();
    await holds(parent, 'after a pause');
    const [child] = await parent.fork(1);
    await holds(child, 'in a fork');
    await Promise.all([parent.stop(), child.stop()]);
  });

  await t.test('whiteouts hide what is below them, wherever a layer lists them', async (t) => {
    const files = (...paths: string[]): Entry[] => paths.map((path) => ({ path }));
    const lower = [...busyboxEntries(), ...files('t/', 't/d/', 't/d/old', 't/gone')];
    const upper = files('t/', 't/d/', 't/d/new', 't/d/.wh..wh..opq', 't/.wh.gone');
    await using box = await client.sandbox({ backend, image: await imported('whiteouts', [lower, upper]) });
    t.equal((await box.exec('find /t')).stdout, '/t\n/t/d\n/t/d/new\n');
  });

  await t.test('with one static binary, argv and files work and a script says what it lacks', async (t) => {
    const source = join(folder, 'hello.c');
    await writeFile(source, '#include <unistd.h>\nint main(void) { return write(1, "hello", 5) != 5; }\n');
    await runTool('gcc', ['-static', '-o', join(folder, 'hello'), source]);
    const program = { path: 'hello', mode: 0o755, data: await readFile(join(folder, 'hello')) };
    await using box = await client.sandbox({ backend, image: await imported('static', [[program]]) });
    t.match(await box.exec(['/hello']), { stdout: 'hello', exitCode: 0 });
    await box.files.write('/a/b', 'text');
    t.equal(await box.files.readText('/a/b'), 'text');
    for (const way of ['exec', 'shell'] as const) {
      await t.rejects(box[way]('echo hi'), { code: 'cannot-start', message: /no shell|\bsh\b/ });
    }
  });
}
