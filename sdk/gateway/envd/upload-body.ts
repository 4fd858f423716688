// The files in the body of an upload: one as it is, or several as a form. Either may be in gzip.
import type { IncomingMessage } from 'node:http';
import { PassThrough, pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { Busboy } from '@fastify/busboy';
import { messageOf } from '../../../actors/protocol/errors.js';
import { bodyOf } from '../body.js';
import { HttpError } from '../errors.js';
import { headerOf } from '../exchange.js';
import { ENVD_LIMITS } from './limits.js';

export interface Part {
  /** Null unless it came in a form. */
  readonly filename: string | null;
  /** Throws unless the file is whole. Read it to its end before asking for the next part. */
  readonly content: AsyncIterable<Buffer>;
}

const malformed = (what: string, error: unknown): HttpError =>
  error instanceof HttpError ? error : new HttpError(400, `The ${what} is malformed: ${messageOf(error)}.`);

async function* checked<T>(what: string, source: AsyncIterable<T>): AsyncGenerator<T> {
  try {
    yield* source;
  } catch (error) {
    throw malformed(what, error);
  }
}

async function* plainBody(request: IncomingMessage): AsyncGenerator<Buffer> {
  const { uploadBytes } = ENVD_LIMITS;
  const encoding = headerOf(request, 'content-encoding')?.toLowerCase() ?? 'identity';
  const body = bodyOf(request, uploadBytes);
  if (encoding === 'identity') return yield* body;
  if (encoding !== 'gzip') throw new HttpError(400, 'The content encoding must be gzip, or none.');
  let sizeBytes = 0;
  // The last stream is destroyed with any error, so that is where it is heard.
  for await (const piece of checked<Buffer>(
    'gzip',
    pipeline(Readable.from(body), createGunzip(), () => {}),
  )) {
    if ((sizeBytes += piece.length) > uploadBytes)
      throw new HttpError(413, `Unpacked, the upload is larger than the limit of ${uploadBytes} bytes.`);
    yield piece;
  }
}

/** Forms escape these three in a file's name, and nothing else. */
const unescaped = (filename: string): string => filename.replace(/%(22|0A|0D)/g, decodeURIComponent);

async function* formParts(type: string, body: AsyncIterable<Buffer>): AsyncGenerator<Part> {
  const limits = { files: ENVD_LIMITS.uploadFiles, fields: 0 };
  const parser = new Busboy({ headers: { 'content-type': type }, preservePath: true, limits });
  const parts = new PassThrough({ objectMode: true });
  const unread = new Set<Readable>();
  const fail = (error: Error): void => {
    for (const stream of [...unread, parts]) stream.destroy(error);
  };
  parser.on('file', (name, content, filename: string | undefined) => {
    content.on('error', fail).on('end', () => unread.delete(content));
    unread.add(content);
    if (name !== 'file') return void content.resume();
    parts.write({ filename: unescaped(filename ?? ''), content: checked<Buffer>('form', content) });
  });
  parser.on('filesLimit', () => fail(new HttpError(413, `An upload has at most ${limits.files} files.`)));
  const source = Readable.from(body);
  pipeline(source, parser, (error) => (error ? fail(error) : parts.end()));
  try {
    yield* parts;
  } finally {
    source.destroy();
  }
}

export async function* partsOf(request: IncomingMessage): AsyncGenerator<Part> {
  const type = headerOf(request, 'content-type') ?? '';
  if (/^multipart\/form-data\b/i.test(type))
    return yield* checked('form', formParts(type, plainBody(request)));
  if (/^application\/octet-stream\b/i.test(type))
    return yield { filename: null, content: plainBody(request) };
  throw new HttpError(400, 'Send files as multipart/form-data, or one as application/octet-stream.');
}
