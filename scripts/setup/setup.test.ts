import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { inspectMachine, unmetNeeds } from './machine.js';
import { ensurePackages, missingPackages, usesApt } from './packages.js';
import { missingPrerequisites, prepare } from './prepare.js';
import { sqliteWorks } from './sqlite.js';

const root = fileURLToPath(new URL('../../..', import.meta.url));
const { staleDependencies } = await import(
  new URL('../../../scripts/setup/dependencies.js', import.meta.url).href
);

await t.test('each unmet need is named, with the next move', async (t) => {
  const machine = inspectMachine();
  t.same(unmetNeeds(machine), []);
  const cases = [
    [{ platform: 'darwin', root: false }, /Linux, and this is darwin/],
    [{ root: false, mayMount: false }, /root.*sudo/],
    [{ mayMount: false }, /--privileged/],
    [{ node: '18.19.0' }, /Node 20/],
    [{ kernel: '5.15.0-91-generic' }, /5\.19.*5\.15/],
    [{ erofs: false }, /erofs/],
    [{ loop: false }, /modprobe loop/],
    [{ userNamespaces: false }, /sysctl/],
  ] as const;
  for (const [change, need] of cases) {
    const needs = unmetNeeds({ ...machine, ...change });
    t.equal(needs.length, 1);
    t.match(needs[0], need);
  }
});

await t.test('packages are known by their files, and installed only where apt is at home', async (t) => {
  t.same(missingPackages({ a: 'sh', b: 'no-such-program', c: '/proc/self', d: '/no/such/file' }), ['b', 'd']);
  await ensurePackages({ dash: 'sh' }, (message) => t.fail(message));
  const systems = [
    'ID=debian',
    'ID=ubuntu',
    'ID=linuxmint\nID_LIKE="ubuntu debian"',
    'ID=fedora\nNAME="not debian"',
  ];
  t.same(systems.map(usesApt), [true, true, true, false]);
});

await t.test('a prepared machine needs nothing more, and hears nothing', async (t) => {
  const store = process.env.ROLLBOX_STORE ?? join(root, '.cache/store');
  await prepare({ store });
  const heard: string[] = [];
  await prepare({ store, onProgress: (message) => heard.push(message) });
  t.same([heard, missingPrerequisites(), await sqliteWorks()], [[], [], true]);
});

await t.test('missing and outdated npm packages are noticed', async (t) => {
  const folder = mkdtempSync(join(tmpdir(), 'rollbox-setup-'));
  t.teardown(() => rmSync(folder, { recursive: true }));
  const packages = { '': {}, good: { version: '2' }, old: { version: '2' }, absent: { version: '2' } };
  const lock = { packages: { ...packages, elsewhere: { version: '2', optional: true } } };
  writeFileSync(join(folder, 'package-lock.json'), JSON.stringify(lock));
  for (const [name, version] of Object.entries({ good: '2', old: '1' })) {
    mkdirSync(join(folder, name));
    writeFileSync(join(folder, name, 'package.json'), JSON.stringify({ version }));
  }
  t.same(staleDependencies(folder), ['old', 'absent']);
});
