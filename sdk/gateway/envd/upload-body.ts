// The files in the body of an upload: one as it is, or several as a form. Either may be in gzip.
import type { IncomingMessage } from 'node:http';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { messageOf } from '../../../actors/protocol/errors.js';
import { bodyOf } from '../body.js';
import { HttpError } from '../errors.js';
import { headerOf } from '../exchange.js';
import { formParts } from './form.js';
import { ENVD_LIMITS } from './limits.js';

export interface Part {
  /** Null unless it came in a form. */
  readonly filename: string | null;
  /** Throws unless the file is whole. Read it to its end before asking for the next part. */
  readonly content: AsyncIterable<Buffer>;
}

async function* unpacked(body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    // The last stream is destroyed with any error, so that is where it is heard.
    yield* pipeline(Readable.from(body), createGunzip(), () => {}) as AsyncIterable<Buffer>;
  } catch (error) {
    throw error instanceof HttpError
      ? error
      : new HttpError(400, `The gzip is malformed: ${messageOf(error)}.`);
  }
}

async function* plainBody(request: IncomingMessage): AsyncGenerator<Buffer> {
  const { uploadBytes } = ENVD_LIMITS;
  const encoding = headerOf(request, 'content-encoding')?.toLowerCase() ?? 'identity';
  const body = bodyOf(request, uploadBytes);
  if (encoding === 'identity') return yield* body;
  if (encoding !== 'gzip') throw new HttpError(400, 'The content encoding must be gzip, or none.');
  let sizeBytes = 0;
  for await (const piece of unpacked(body)) {
    if ((sizeBytes += piece.length) > uploadBytes)
      throw new HttpError(413, `Unpacked, the upload is larger than the limit of ${uploadBytes} bytes.`);
    yield piece;
  }
}

export async function* partsOf(request: IncomingMessage): AsyncGenerator<Part> {
  const type = headerOf(request, 'content-type') ?? '';
  if (/^application\/octet-stream\b/i.test(type))
    return yield { filename: null, content: plainBody(request) };
  if (!/^multipart\/form-data\b/i.test(type))
    throw new HttpError(400, 'Send files as multipart/form-data, or one as application/octet-stream.');
  let count = 0;
  for await (const part of formParts(type, plainBody(request))) {
    if (part.name !== 'file') throw new HttpError(400, 'Every field of the form must be named "file".');
    if (++count > ENVD_LIMITS.uploadFiles)
      throw new HttpError(413, `An upload has at most ${ENVD_LIMITS.uploadFiles} files.`);
    yield part;
  }
}
