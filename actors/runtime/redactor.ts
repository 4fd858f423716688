const MASK = '*'.charCodeAt(0);

const asBuffer = (data: Uint8Array): Buffer => Buffer.from(data.buffer, data.byteOffset, data.length);

/** Which ends of some bytes border on output that was dropped. Part of a secret can stand there. */
export interface Cuts {
  readonly start?: boolean;
  readonly end?: boolean;
}

/** Overwrites secrets with as many asterisks, so that sizes and offsets stay true. */
export class Redactor {
  /** How many bytes before a given one can belong to the same secret. */
  readonly reachBytes: number;
  private readonly secrets: Buffer[];

  constructor(values: readonly string[]) {
    this.secrets = values.map((value) => Buffer.from(value));
    this.reachBytes = this.secrets.reduce((most, secret) => Math.max(most, secret.length - 1), 0);
  }

  /** A masked copy. */
  mask(data: Uint8Array, cuts: Cuts = {}): Buffer {
    const masked = Buffer.from(data);
    this.maskInto(masked, asBuffer(data));
    if (cuts.start) masked.fill(MASK, 0, this.leadingPart(asBuffer(data)));
    if (cuts.end) masked.fill(MASK, data.length - this.trailingPart(data));
    return masked;
  }

  maskText(text: string): string {
    return this.mask(Buffer.from(text)).toString();
  }

  /** For the head and tail that were kept of `sizeBytes` of output. */
  maskOutput(kept: Uint8Array, sizeBytes: number): Buffer {
    if (kept.length >= sizeBytes) return this.mask(kept);
    const headBytes = Math.ceil(kept.length / 2);
    return Buffer.concat([
      this.mask(kept.subarray(0, headBytes), { end: true }),
      this.mask(kept.subarray(headBytes), { start: true }),
    ]);
  }

  async *maskStream(pieces: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    let raw = Buffer.alloc(0);
    let masked = Buffer.alloc(0);
    for await (const piece of pieces) {
      raw = Buffer.concat([raw, piece]);
      masked = Buffer.concat([masked, piece]);
      this.maskInto(masked, raw);
      const settled = Math.max(0, raw.length - this.reachBytes);
      yield masked.subarray(0, settled);
      [raw, masked] = [raw.subarray(settled), masked.subarray(settled)];
    }
    yield masked;
  }

  /** How many of the last bytes could be the beginning of a secret. */
  trailingPart(data: Uint8Array): number {
    for (let size = Math.min(this.reachBytes, data.length); size > 0; size--) {
      const from = data.length - size;
      const begins = (secret: Buffer): boolean =>
        secret.length > size &&
        secret[0] === data[from] &&
        secret.compare(data, from, data.length, 0, size) === 0;
      if (this.secrets.some(begins)) return size;
    }
    return 0;
  }

  private leadingPart(data: Buffer): number {
    for (let size = Math.min(this.reachBytes, data.length); size > 0; size--) {
      const ends = (secret: Buffer): boolean =>
        secret.length > size && secret.compare(data, 0, size, secret.length - size) === 0;
      if (this.secrets.some(ends)) return size;
    }
    return 0;
  }

  /** Searches `raw`, so that masking one secret cannot hide another that overlaps it. */
  private maskInto(masked: Buffer, raw: Buffer): void {
    for (const secret of this.secrets) {
      for (let at = raw.indexOf(secret); at >= 0;) {
        const end = at + secret.length;
        masked.fill(MASK, at, end);
        // Jump to the last match that overlaps this one, or a run of one letter would take a search a byte.
        const overlapping = raw.subarray(at + 1, end + secret.length - 1).lastIndexOf(secret);
        at = overlapping >= 0 ? at + 1 + overlapping : raw.indexOf(secret, end);
      }
    }
  }
}

/** Null if there is nothing to mask. */
export function redactorFor(values: readonly string[]): Redactor | null {
  return values.length > 0 ? new Redactor(values) : null;
}
