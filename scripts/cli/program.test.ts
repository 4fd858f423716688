import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import type { Command } from 'commander';
import t from 'tap';
import { FAULT_KINDS } from '../../actors/protocol/operations.js';
import { urlForOthers } from './env.js';
import { splitOperands } from './exec.js';
import { safe, table } from './print.js';
import { createProgram } from './program.js';
import { duration, pairs, showDuration, size } from './values.js';

t.test('docs/cli.md has every command and flag, and no other flag', async (t) => {
  const manual = readFileSync(new URL('../../../docs/cli.md', import.meta.url), 'utf8');
  const all = (command: Command): Command[] => [command, ...command.commands.flatMap(all)];
  const commands = all(createProgram());
  const flags = new Set(['--help', ...commands.flatMap(({ options }) => options.map(({ long }) => long))]);
  t.strictSame(
    commands
      .slice(1)
      .map((command) => `${command.parent?.name()} ${command.name()}`)
      .filter((words) => !manual.includes(words)),
    [],
  );
  t.strictSame(new Set(manual.match(/(?<=`(-\w, )?)--[a-z][a-z0-9-]*/g)), flags);
});

t.test('fault offers the kinds that a node knows', async (t) => {
  const fault = createProgram().commands.find((command) => command.name() === 'fault');
  t.strictSame(fault?.registeredArguments[0]?.argChoices, FAULT_KINDS);
});

t.test('quantities need a unit', async (t) => {
  t.strictSame(['250ms', '1.5s', '2m', '7d'].map(duration), [250, 1500, 120_000, 604_800_000]);
  t.strictSame(['1KiB', '2 GiB', '1gb'].map(size), [1024, 2 ** 31, 1e9]);
  for (const bad of ['30', '0s', '-1s', '1w', 's', '1e3s']) t.throws(() => duration(bad), /as in 90s/, bad);
  t.strictSame([0, 999, 61_000, -5].map(showDuration), ['0ms', '999ms', '1m', '0ms']);
  t.strictSame(pairs('a=b=c', { d: '' }), { d: '', a: 'b=c' });
  t.throws(() => pairs('a=2', { a: '1' }), /one value/);
});

t.test('exec tells the name from the command', async (t) => {
  const split = (...argv: string[]) =>
    splitOperands(argv.toSpliced(argv.indexOf('--'), argv.includes('--') ? 1 : 0), argv);
  t.same(split('echo hi'), { name: undefined, command: 'echo hi' });
  t.same(split('--', 'ls', '-l'), { name: undefined, command: ['ls', '-l'] });
  t.same(split('box', '--', 'git', '--', 'a'), { name: 'box', command: ['git', '--', 'a'] });
  for (const bad of [
    ['box', 'ls'],
    ['box', '--'],
    ['a', 'b', '--', 'ls'],
  ])
    t.throws(() => split(...bad), /Put "--"/);
});

t.test("another's text cannot drive the terminal", async (t) => {
  const text = 'a\x1b[2J\n\x9b\u202eé';
  t.equal(table(['A', 'B'], [[text, 1]]).split('\n')[1], 'a\\u001b[2J\\u000a\\u009b\\u202eé  1');
  t.equal(JSON.parse(safe(JSON.stringify(text))), text);
});

t.test('env names this host when the server listens everywhere', async (t) => {
  for (const listen of ['0.0.0.0', '0.0.0.0:4222', ':4222', '4222', '::', '[::]:4222']) {
    t.equal(urlForOthers('nats://127.0.0.1:4222', listen), `nats://${hostname()}:4222`, listen);
  }
  t.equal(urlForOthers('nats://127.0.0.2:4222', '127.0.0.2'), 'nats://127.0.0.2:4222');
});
