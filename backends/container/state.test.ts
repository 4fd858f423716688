// Samples of format 1, as releases have written it. They must keep opening: add new ones, never edit these.
import { mkdir, mkdtemp, readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { findTree, homeHash } from '../host/cgroup-tree.js';
import { eachController } from '../host/hierarchies.js';
import { attachedLoops } from '../host/layer-mounts.js';
import { bootId } from '../host/records.js';
import { readState } from './state.js';

const folder = await mkdtemp(join(tmpdir(), 'rollbox-test-'));
t.teardown(() => rm(folder, { recursive: true }));
const HEAD = `"format":1,"bootId":"${bootId()}"`;
const STATE = `{${HEAD},"incarnation":3,"memory":{"judged":2,"spentHits":7,"shortages":[[2,2]],"reported":1}}`;

async function stateFrom(text: string) {
  await writeFile(join(folder, 'state.json'), text);
  return readState(folder);
}

await t.test("a sandbox's state", async (t) => {
  t.same(await stateFrom(STATE), {
    incarnation: 3,
    memory: { judged: 2, spentHits: 7, logged: 0, shortages: [[2, 2]], reported: 1 },
  });
  t.equal(await stateFrom(STATE.slice(0, 30)), null, 'cut short');
  t.equal(await stateFrom(STATE.replace(bootId(), 'another')), null, 'from before a reboot');
  await t.rejects(stateFrom(STATE.replace('"format":1', '"format":2')), /newer Rollbox/);
});

await t.test("a home's cgroups", async (t) => {
  const name = `rollbox-${homeHash(folder)}`;
  const hierarchies = { version: 2, own: eachController(() => '/now') };
  const rootFrom = async (root: string) => {
    const roots = `{"pids":"${root}","memory":"${root}","cpu":"${root}","cpuacct":"${root}"}`;
    await writeFile(join(folder, 'cgroups.json'), `{${HEAD},"roots":${roots}}`);
    return (await findTree(folder, hierarchies)).roots.memory;
  };
  t.equal(await rootFrom(join(folder, name)), `/now/${name}`, 'gone');
  await mkdir(join(folder, name));
  t.equal(await rootFrom(join(folder, name)), join(folder, name));
  t.equal(await rootFrom(folder), `/now/${name}`, "another home's");
  t.equal(homeHash('/no/such/home/../home/containers'), '06434b2746cc408e');
});

await t.test("a layer's loop device", async (t) => {
  // Any block device has a sequence number, and a loop device's may change while this runs.
  const disk = (await readdir('/sys/block')).find((name) => !name.startsWith('loop'));
  const sequence = (await readFile(`/sys/block/${disk}/diskseq`, 'utf8')).trim();
  await mkdir(join(folder, 'loops'));
  await writeFile(join(folder, 'loops/a.json'), `{${HEAD},"device":"/dev/${disk}","sequence":"${sequence}"}`);
  await writeFile(join(folder, 'loops/b.json'), `{${HEAD},"device":"/dev/${disk}","sequence":"0"}`);
  t.same(await attachedLoops(folder), [`/dev/${disk}`]);
});
