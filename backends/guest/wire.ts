// The fields that frames are made of, all little-endian.

export const PROTOCOL_VERSION = 1;
export const FRAME_BYTES_MAX = 5 << 20;
export const PIECE_BYTES_MAX = 256 << 10;

/** The guest sent something that no guest of ours would. */
export class Nonsense extends Error {}

export class Writer {
  private buffer = Buffer.allocUnsafe(512);
  private size = 0;

  /** Returns where the next `count` bytes go. It may replace `buffer`. */
  private claim(count: number): number {
    const at = this.size;
    this.size += count;
    if (this.size > this.buffer.length) {
      const larger = Buffer.allocUnsafe(this.size + 512);
      this.buffer.copy(larger, 0, 0, at);
      this.buffer = larger;
    }
    return at;
  }

  u8(value: number): this {
    const at = this.claim(1);
    this.buffer.writeUInt8(value, at);
    return this;
  }

  u32(value: number): this {
    const at = this.claim(4);
    this.buffer.writeUInt32LE(value, at);
    return this;
  }

  u64(value: number): this {
    return this.u32(value % 2 ** 32).u32(Math.floor(value / 2 ** 32));
  }

  bytes(data: Uint8Array): this {
    const at = this.u32(data.length).claim(data.length);
    this.buffer.set(data, at);
    return this;
  }

  /** C strings, one after another. */
  words(words: readonly string[]): this {
    const text = words.length > 0 ? `${words.join('\0')}\0` : '';
    const size = Buffer.byteLength(text);
    const at = this.u32(size).claim(size);
    this.buffer.write(text, at);
    return this;
  }

  text(text: string): this {
    return this.words([text]);
  }

  /** Begins a request. */
  static request(type: number): Writer {
    return new Writer().u32(0).u32(0).u8(type);
  }

  /** Fills in the length and the id that `request` left room for. */
  frame(id: number): Buffer {
    this.buffer.writeUInt32LE(this.size - 4, 0);
    this.buffer.writeUInt32LE(id, 4);
    return this.buffer.subarray(0, this.size);
  }
}

/** Every method throws `Nonsense` rather than read past the end or give a value over its bound. */
export class Reader {
  private at = 0;

  constructor(private readonly buffer: Buffer) {}

  get done(): boolean {
    return this.at === this.buffer.length;
  }

  private advance(count: number): number {
    if (count > this.buffer.length - this.at) throw new Nonsense('a reply is cut short');
    this.at += count;
    return this.at - count;
  }

  private bounded(value: number, max: number): number {
    if (value > max) throw new Nonsense(`a field is ${value}, over its limit of ${max}`);
    return value;
  }

  u8(max = 0xff): number {
    return this.bounded(this.buffer.readUInt8(this.advance(1)), max);
  }

  u32(max = 0xffffffff): number {
    return this.bounded(this.buffer.readUInt32LE(this.advance(4)), max);
  }

  u64(max = Number.MAX_SAFE_INTEGER): number {
    return this.bounded(this.u32() + this.u32() * 2 ** 32, max);
  }

  bytes(sizeMax: number): Buffer {
    return this.buffer.subarray(this.advance(this.u32(sizeMax)), this.at);
  }
}

/** Cuts a stream of bytes into replies. */
export class Framer {
  private chunks: Buffer[] = [];
  private size = 0;
  private wanted = 4;

  *add(chunk: Buffer): Generator<Reader> {
    this.chunks.push(chunk);
    this.size += chunk.length;
    if (this.size < this.wanted) return;
    let rest = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks);
    for (;;) {
      this.wanted = 4 + (rest.length < 4 ? 0 : new Reader(rest).u32(FRAME_BYTES_MAX));
      if (rest.length < this.wanted) break;
      yield new Reader(rest.subarray(4, this.wanted));
      rest = rest.subarray(this.wanted);
    }
    this.chunks = rest.length > 0 ? [rest] : [];
    this.size = rest.length;
  }
}
