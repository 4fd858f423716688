// Reads multipart/form-data only as fast as its parts are taken. Busboy reads ahead, and hangs on a head that has no end.
import { HttpError } from '../errors.js';

const HEAD_BYTES_MAX = 32 * 1024;
const END_OF_HEAD = Buffer.from('\r\n\r\n');

export interface FormPart {
  readonly name: string | null;
  readonly filename: string | null;
  /** Throws unless it is whole. Read it to its end before asking for the next part. */
  readonly content: AsyncIterable<Buffer>;
}

const malformed = (problem: string): HttpError => new HttpError(400, `The form is malformed: ${problem}.`);

/** Forms escape three characters with percent signs, and some clients two more with backslashes. */
function parameterOf(header: string, wanted: string): string | null {
  const parameters = /;\s*([\w*-]+)=(?:"((?:[^"\\]|\\.)*)"|([^\s;"]+))/gs;
  for (const [, name, quoted, bare = null] of header.matchAll(parameters)) {
    if (name?.toLowerCase() !== wanted) continue;
    return quoted?.replace(/\\(["\\])/g, '$1').replace(/%(22|0A|0D)/g, decodeURIComponent) ?? bare;
  }
  return null;
}

class Cursor {
  /** The first boundary needs no line break before it. */
  #held: Buffer = Buffer.from('\r\n');

  constructor(private readonly pieces: AsyncIterator<Buffer>) {}

  async startsWith(text: string): Promise<boolean> {
    while (this.#held.length < text.length) await this.#pull();
    return this.#held.toString('latin1', 0, text.length) === text;
  }

  /** Gives what comes before `mark`, and drops the mark. */
  async *until(mark: Buffer): AsyncGenerator<Buffer> {
    for (;;) {
      const held = this.#held;
      const at = held.indexOf(mark);
      const sureBytes = at >= 0 ? at : Math.max(0, held.length - mark.length);
      this.#held = held.subarray(at >= 0 ? at + mark.length : sureBytes);
      if (sureBytes > 0) yield held.subarray(0, sureBytes);
      if (at >= 0) return;
      await this.#pull();
    }
  }

  async textUntil(mark: Buffer): Promise<string> {
    let bytes = Buffer.alloc(0);
    for await (const piece of this.until(mark)) {
      bytes = Buffer.concat([bytes, piece]);
      if (bytes.length > HEAD_BYTES_MAX) throw malformed(`a part's head has over ${HEAD_BYTES_MAX} bytes`);
    }
    return bytes.toString();
  }

  async #pull(): Promise<void> {
    const next = await this.pieces.next();
    if (next.done) throw malformed('it ends before its last boundary');
    this.#held = Buffer.concat([this.#held, next.value]);
  }
}

export async function* formParts(type: string, body: AsyncGenerator<Buffer>): AsyncGenerator<FormPart> {
  const boundary = parameterOf(type, 'boundary');
  if (!boundary || boundary.length > 200)
    throw malformed('its content type needs a boundary of 1 to 200 characters');
  const mark = Buffer.from(`\r\n--${boundary}`);
  const cursor = new Cursor(body);
  try {
    await cursor.textUntil(mark);
    while (!(await cursor.startsWith('--'))) {
      const head = await cursor.textUntil(END_OF_HEAD);
      const disposition = /\r\ncontent-disposition:([^\r]*)/i.exec(head)?.[1];
      if (!disposition) throw malformed('a part has no Content-Disposition');
      const [name, filename] = [parameterOf(disposition, 'name'), parameterOf(disposition, 'filename')];
      yield { name, filename, content: cursor.until(mark) };
    }
  } finally {
    await body.return(null);
  }
}
