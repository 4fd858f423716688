// The conversation that protocol-1.json records.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { exec, placementOf, shell, sourceOf, terminal, write } from '../../testing/driver.js';
import * as requests from '../requests.js';
import { Secrets } from '../secrets.js';
import type { Writer } from '../wire.js';
import { GUEST_FOLDER } from './bare-guest.js';

export interface Exchange {
  readonly name: string;
  /** Whole frames, in hex. */
  readonly request: string;
  readonly reply: string;
}

export function readSample(): Exchange[] {
  return JSON.parse(readFileSync(join(GUEST_FOLDER, 'testing/protocol-1.json'), 'utf8'));
}

const image = { layers: [], env: { PATH: '/usr/bin:/bin' }, user: '0:0', workdir: '/' };
const { spec } = placementOf('sample', image, { shellInit: 'I=init' });
const secrets = Secrets.NONE.with({ TOKEN: "it's" });
const start = (number: number, work: Parameters<typeof requests.start>[1]): Writer =>
  requests.start(number, work, spec, secrets);

/** In order; a request's id is its place, from 1. No step depends on timing, or changes a file. */
export const CONVERSATION: Record<string, Writer> = {
  hello: requests.hello({ mode: 'fresh', incarnation: 7, session: 0, spec, keptSteps: [9] }),
  memo: requests.memo(secrets.toMemo()),
  exec: start(
    1,
    exec('cat; echo $A >&2; exit 3', { stdin: sourceOf('in'), env: { A: 'a' }, timeoutMs: 600_000 }),
  ),
  feed: requests.feed(1, 0, Buffer.from('in')),
  shell: start(2, shell('echo $I $TOKEN', { outputBytesMax: 6, mergeStderr: true, cpuTimeoutMs: 600_000 })),
  terminal: start(3, terminal(['sleep', '1000'])),
  type: requests.type(3, 0, Buffer.from('\x13')),
  resize: requests.resize(3, { columns: 100, rows: 30 }),
  signal: start(4, { kind: 'signal', step: 3, signal: 'SIGTERM' }),
  input: start(5, { kind: 'input', step: 99, data: sourceOf(''), end: false }),
  output: requests.output(99, 5, 6, 1000),
  read: start(6, { kind: 'read', path: '/proc/sys/kernel/ostype', bytesMax: 100 }),
  content: requests.content(6, 0),
  list: start(7, { kind: 'list', path: 'dev/null', entriesMax: 10 }),
  write: start(8, write('/dev/null/x', '', { mode: 0o600, user: 'root' })),
  remove: start(9, { kind: 'remove', path: '/dev/null/x' }),
  forget: requests.forget(98),
  stop: requests.clock(true),
  taken: requests.taken(300),
  go: requests.clock(false),
};
