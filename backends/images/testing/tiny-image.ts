// Small images, written byte by byte so that a test can say what no archiver would.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { hostPlatform } from '../import/platform.js';

const BLOCK = 512;
const TYPES = { file: '0', link: '1', symlink: '2', device: '3', folder: '5', fifo: '6' };

export interface Entry {
  readonly path: string | Buffer;
  /** By default a folder if the path ends in a slash, else a file. */
  readonly type?: keyof typeof TYPES;
  readonly data?: string | Buffer;
  readonly target?: string;
  readonly mode?: number;
  readonly uid?: number;
  readonly gid?: number;
  readonly mtime?: number;
  readonly xattrs?: Readonly<Record<string, string | Buffer>>;
  /** Further pax records, which override the header. */
  readonly pax?: Readonly<Record<string, string>>;
}

function paxRecord(key: string, value: string | Buffer): Buffer {
  const body = Buffer.concat([Buffer.from(` ${key}=`), Buffer.from(value), Buffer.from('\n')]);
  const size = body.length + String(body.length + String(body.length).length).length;
  return Buffer.concat([Buffer.from(String(size)), body]);
}

function member(type: string, entry: Entry, data: Buffer): Buffer {
  const header = Buffer.alloc(BLOCK);
  const octal = (value: number, at: number, width: number): number =>
    header.write(value.toString(8).padStart(width - 1, '0'), at);
  Buffer.from(entry.path).copy(header, 0, 0, 100);
  octal(entry.mode ?? (type === TYPES.folder ? 0o755 : 0o644), 100, 8);
  octal(entry.uid ?? 0, 108, 8);
  octal(entry.gid ?? 0, 116, 8);
  octal(data.length, 124, 12);
  octal(entry.mtime ?? 1_600_000_000, 136, 12);
  header.write(`        ${type}`, 148);
  header.write(entry.target ?? '', 157, 100);
  header.write('ustar\x0000', 257);
  // Devices are all the null device.
  octal(type === TYPES.device ? 1 : 0, 329, 8);
  octal(type === TYPES.device ? 3 : 0, 337, 8);
  const sum = header.reduce((total, byte) => total + byte, 0);
  header.write(`${sum.toString(8).padStart(6, '0')}\0`, 148);
  return Buffer.concat([header, data, Buffer.alloc(-data.length & (BLOCK - 1))]);
}

export function tarOf(entries: readonly Entry[]): Buffer {
  const members = entries.flatMap((entry) => {
    const records = Buffer.concat([
      ...(Buffer.from(entry.path).length > 100 ? [paxRecord('path', entry.path)] : []),
      ...((entry.target ?? '').length > 100 ? [paxRecord('linkpath', entry.target!)] : []),
      ...Object.entries(entry.xattrs ?? {}).map(([name, value]) => paxRecord(`SCHILY.xattr.${name}`, value)),
      ...Object.entries(entry.pax ?? {}).map(([key, value]) => paxRecord(key, value)),
    ]);
    const type = TYPES[entry.type ?? (entry.path.toString().endsWith('/') ? 'folder' : 'file')];
    const own = member(type, entry, Buffer.from(entry.data ?? ''));
    return records.length > 0 ? [member('x', { path: 'pax' }, records), own] : [own];
  });
  return Buffer.concat([...members, Buffer.alloc(2 * BLOCK)]);
}

const APPLETS = 'sh cat chmod cp echo env find grep id ln ls mkdir mv pwd rm sleep sort stat touch true wc';

/** The host's busybox with the usual commands in /bin, and /tmp. No /etc/passwd. */
export function busyboxEntries(): Entry[] {
  // A host that has the package "busybox" cannot have "busybox-static" too.
  const libraries = spawnSync('ldd', ['/bin/busybox'], { encoding: 'utf8' }).stdout.match(/\/\S+/g) ?? [];
  return [
    ...libraries.map((path) => ({ path, mode: 0o755, data: readFileSync(path) })),
    { path: 'bin/' },
    { path: 'bin/busybox', mode: 0o755, data: readFileSync('/bin/busybox') },
    ...APPLETS.split(' ').map((name): Entry => ({ path: `bin/${name}`, type: 'symlink', target: 'busybox' })),
    { path: 'tmp/', mode: 0o1777 },
  ];
}

export const digestOf = (bytes: Buffer): string =>
  `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

export interface Descriptor {
  readonly mediaType: string;
  readonly digest: string;
  readonly size: number;
  readonly platform?: object;
  readonly annotations?: object;
}

export interface TinyImage {
  /** Plain tar archives, bottom to top. */
  readonly layers: readonly Buffer[];
  /** OCI's settings: `Env`, `User`, `WorkingDir`. */
  readonly config?: object;
  readonly architecture?: string;
  /** In place of the true ones. */
  readonly diffIds?: readonly string[];
}

function writeBlob(folder: string, kind: string, content: object): Descriptor {
  const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  const digest = digestOf(bytes);
  mkdirSync(join(folder, 'blobs/sha256'), { recursive: true });
  writeFileSync(join(folder, 'blobs', digest.replace(':', '/')), bytes);
  return { mediaType: `application/vnd.oci.image.${kind}`, digest, size: bytes.length };
}

/** Writes an image's blobs, and gives its manifest's descriptor. */
export function writeImage(folder: string, image: TinyImage): Descriptor {
  const platform = { os: 'linux', architecture: image.architecture ?? hostPlatform().architecture };
  const rootfs = { type: 'layers', diff_ids: image.diffIds ?? image.layers.map(digestOf) };
  const manifest = {
    schemaVersion: 2,
    mediaType: 'application/vnd.oci.image.manifest.v1+json',
    config: writeBlob(folder, 'config.v1+json', { ...platform, config: image.config ?? {}, rootfs }),
    layers: image.layers.map((tar) => writeBlob(folder, 'layer.v1.tar+gzip', gzipSync(tar, { level: 1 }))),
  };
  return { ...writeBlob(folder, 'manifest.v1+json', manifest), platform };
}

export function writeIndex(folder: string, manifests: readonly Descriptor[]): string {
  writeFileSync(join(folder, 'oci-layout'), '{"imageLayoutVersion":"1.0.0"}');
  writeFileSync(join(folder, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests }));
  return folder;
}

/** Makes `folder` an OCI layout of one image, and gives it back. */
export function writeLayout(folder: string, image: TinyImage): string {
  return writeIndex(folder, [writeImage(folder, image)]);
}
