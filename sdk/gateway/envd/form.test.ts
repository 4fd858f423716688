// The form parser runs in the daemon, so no body may crash it or leave it waiting.
import t from 'tap';
import { HttpError } from '../errors.js';
import { formParts } from './form.js';

const part = (name: string, content: string): string =>
  `--edge\r\nContent-Disposition: form-data; name="file"; filename="${name}"\r\nContent-Type: a/b\r\n\r\n${content}\r\n`;
const FORM = `${part('/a/one', 'first')}${part('t%22wo', 'second\r\n--edg')}--edge--\r\n`;
const FILES = ['/a/one=first', 't"wo=second\r\n--edg'];

/** The files that were given out whole, and the status of the refusal. */
async function parse(body: string, pieceBytes: number): Promise<{ files: string[]; status: number | null }> {
  async function* pieces(): AsyncGenerator<Buffer> {
    for (let at = 0; at < body.length; at += pieceBytes) yield Buffer.from(body.slice(at, at + pieceBytes));
  }
  const files: string[] = [];
  try {
    for await (const { filename, content } of formParts('multipart/form-data; boundary=edge', pieces())) {
      let text = '';
      for await (const piece of content) text += piece.toString();
      files.push(`${filename}=${text}`);
    }
    return { files, status: null };
  } catch (error) {
    if (error instanceof HttpError) return { files, status: error.status };
    throw error;
  }
}

await t.test('a form is read however it is split', async (t) => {
  for (const pieceBytes of [1, 2, 7, 1000])
    t.same(await parse(FORM, pieceBytes), { files: FILES, status: null });
});

await t.test('a form that is cut short is refused, and gives no part of a file', async (t) => {
  const accepted: number[] = [];
  for (let length = 0; length < FORM.length - 2; length++) {
    for (const pieceBytes of [16, 1000]) {
      const { files, status } = await parse(FORM.slice(0, length), pieceBytes);
      if (status !== 400 || files.some((file, at) => file !== FILES[at])) accepted.push(length);
    }
  }
  t.same(accepted, []);
});

await t.test('a damaged form is read or refused', async (t) => {
  const statuses = new Set<number | null>();
  for (let at = 0; at < FORM.length; at++) {
    for (const damage of ['', ' ', '\r\n', '"', '--edge--', '\r\n--edge\r\n'])
      statuses.add((await parse(FORM.slice(0, at) + damage + FORM.slice(at + 1), at % 2 ? 16 : 1000)).status);
  }
  t.same([...statuses].sort(), [400, null]);
});
