// Whatever a machine sends, the host writes a well-formed layer or none.
import { mkdir, readFile, readdir, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import t from 'tap';
import { STORE } from '../../container/testing/test-backend.js';
import { PACK_BOUNDS, type PackBounds } from '../../host/packing.js';
import { runTool } from '../../host/tools.js';
import { buildReceiver, receiveLayer } from './receiver.js';

const program = await buildReceiver({ store: STORE });
const folder = t.testdir();
const file = join(folder, 'layer');

const KINDS = { data: 1, file: 2, link: 3, special: 4, folder: 5, end: 6, verdict: 7 };
const MODES = { file: 0o100644, link: 0o120777, folder: 0o40755, blockDevice: 0o60666 };

type Bytes = (Uint8Array | string)[];
type Xattrs = Record<string, string>;

const u32 = (...values: number[]): Uint8Array => new Uint8Array(Uint32Array.from(values).buffer);
const u64 = (...values: number[]): Uint8Array => new Uint8Array(BigUint64Array.from(values, BigInt).buffer);
const record = (kind: keyof typeof KINDS, size = 0, value = 0): Bytes => [u32(KINDS[kind], size), u64(value)];
const whole = (parts: Bytes): Buffer => Buffer.concat(parts.map((part) => Buffer.from(part)));

function node(mode: number, xattrs: Xattrs = {}): Bytes {
  const notes = whole(
    Object.entries(xattrs).flatMap(([name, value]) => [u32(name.length, value.length), name, value]),
  );
  return [u64(0), u32(0, mode, 0, 0, 1, notes.length), notes];
}

const data = (text: string, offset = 0): Bytes => [...record('data', text.length, offset), text];
const plain = (size = 0, xattrs?: Xattrs): Bytes => [...record('file', 0, size), ...node(MODES.file, xattrs)];
const verdict = (text: string): Bytes => [...record('verdict', text.length), text];

/** `members` gives each name's inode, by its place in the stream. */
function tree(members: [string, number][], inside: Bytes = []): Bytes {
  const all: [string, number][] = [['.', 0], ['..', 0], ...members];
  return [
    ...[...record('folder', all.length), ...node(MODES.folder)],
    ...all.flatMap(([name]) => [Uint8Array.of(name.length), name]),
    ...[...inside, ...record('end'), u64(...all.map(([, inode]) => inode))],
  ];
}

async function receive(parts: Bytes, bounds: Partial<PackBounds> = {}): Promise<string> {
  await writeFile(file, '');
  const pack = { file, stack: [], bounds: { ...PACK_BOUNDS, spareBytes: 0, ...bounds } };
  return receiveLayer(program, Readable.from([whole([...parts, ...verdict('packed')])]), pack);
}

await t.test('a tree becomes a layer, in which no device has a number', async (t) => {
  const device = [...record('special', 0, 0x801), ...node(MODES.blockDevice)];
  const inside = [...data('hi', 1), ...plain(4), ...device];
  t.equal(
    await receive(
      tree(
        [
          ['a', 1],
          ['b', 1],
          ['disk', 2],
        ],
        inside,
      ),
    ),
    'packed',
  );
  const out = join(folder, 'out');
  await mkdir(out);
  await runTool('fsck.erofs', [`--extract=${out}`, file]);
  t.same(await readdir(out), ['a', 'b', 'disk']);
  t.equal(await readFile(join(out, 'b'), 'utf8'), '\0hi\0');
  const disk = await stat(join(out, 'disk'));
  t.same([disk.isCharacterDevice(), disk.rdev], [true, 0]);
});

await t.test('what is no tree is refused', async (t) => {
  const streams: Record<string, Bytes> = {
    'a name with a slash': tree([['a/b', 1]], plain()),
    'a name with a NUL': tree([['a\0', 1]], plain()),
    'a name twice': tree(
      [
        ['a', 1],
        ['a', 1],
      ],
      plain(),
    ),
    'names out of order': tree(
      [
        ['b', 1],
        ['a', 1],
      ],
      plain(),
    ),
    'an inode that was never sent': tree([['a', 1]]),
    'more inodes than names': tree([['a', 1]], [...plain(), ...plain()]),
    'a folder inside itself': tree([['a', 0]]),
    'a folder with two names': tree(
      [
        ['a', 1],
        ['b', 1],
      ],
      tree([]),
    ),
    'a file with the mode of a folder': tree([['a', 1]], [...record('file'), ...node(MODES.folder)]),
    'a link that is too long': tree(
      [['a', 1]],
      [...record('link', 4096), ...node(MODES.link), 'x'.repeat(4096)],
    ),
    'a piece that is too large': tree([['a', 1]], data('x'.repeat(40_000))),
    'a file that stands for another': tree([['a', 1]], plain(0, { 'trusted.overlay.metacopy': '' })),
    "a label of the host's": tree([['a', 1]], plain(0, { 'security.selinux': 'x' })),
    'an end before the tree is whole': tree([['a', 1]], verdict('packed')),
    "a verdict that is the host's to give": verdict('no-room'),
  };
  for (const [name, parts] of Object.entries(streams)) t.equal(await receive(parts), 'malformed', name);
  t.equal(await receive(record('folder', 2)), 'cut-short');
});

await t.test("the bounds are the host's", async (t) => {
  t.equal(
    await receive(
      tree(
        [
          ['a', 1],
          ['b', 1],
        ],
        plain(),
      ),
      { entries: 1 },
    ),
    'entries',
  );
  t.equal(await receive(tree([['a', 1]], tree([['b', 2]], tree([]))), { depth: 1 }), 'depth');
  const endless = Array.from({ length: 100 }, () => data('x')).flat();
  t.equal(await receive(tree([['a', 1]], [...endless, ...plain(1)]), { bytes: 65_536 }), 'bytes');
  t.equal(await receive(tree([['a', 1]], plain(2 ** 40)), { paddingBytes: 1024 }), 'holes');
});
