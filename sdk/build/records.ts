// The stream from which the guest's `--unpack` puts files in place. docs/guest.md has the format.

/** The guest's own program, which is there whatever the image holds. */
export const unpackCommand = (owner: string): string[] => ['/proc/self/exe', '--unpack', owner];

const KINDS = {
  file: 'f',
  /** Goes into `path`, under the name `other`, if that is a folder. */
  'file-or-into': 'F',
  folder: 'd',
  /** Made if it is missing, and otherwise left as it is. */
  'folder-if-missing': 'D',
  symlink: 's',
  'hard-link': 'h',
  pipe: 'p',
} as const;

export interface Entry {
  readonly kind: keyof typeof KINDS;
  /** Absolute, in the sandbox. */
  readonly path: string;
  /** A link's target. */
  readonly other?: string;
  readonly mode?: number;
  /** Default: the owner that the command names. */
  readonly ids?: readonly [uid: number, gid: number];
  readonly modifiedAtMs?: number;
  readonly sizeBytes?: number;
}

export const END = Buffer.from('end\n');

/** `sizeBytes` of content follow it. */
export function recordOf(entry: Entry): Buffer {
  const { kind, path, other = '', mode = 0, ids = [-1, -1], modifiedAtMs = 0, sizeBytes = 0 } = entry;
  const sizes = [Buffer.byteLength(path), Buffer.byteLength(other), sizeBytes];
  const fields = [
    KINDS[kind],
    (mode & 0o7777).toString(8),
    ...ids,
    Math.floor(modifiedAtMs / 1000),
    ...sizes,
  ];
  return Buffer.from(`${fields.join(' ')}\n${path}${other}`);
}
