// `GET /files`: one `read` step, whose content is passed on chunk by chunk.
import { posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { payloadSize } from '../../../actors/protocol/fields.js';
import { chunksOf } from '../../client/payloads.js';
import { dataOf } from '../../client/results.js';
import { planStep } from '../../client/steps.js';
import { headerOf, type Exchange } from '../exchange.js';
import { resolver } from './file-tool.js';
import type { Session } from './session.js';

const percent = (mark: string): string => `%${mark.charCodeAt(0).toString(16)}`;

export async function download({ request, response, url }: Exchange, session: Session): Promise<void> {
  const { steps, signal } = session;
  const path = await resolver(session)(url.searchParams.get('path') ?? '');
  const content = await steps.complete(planStep('files.read', { kind: 'read', path }, { signal }), dataOf);
  const sizeBytes = payloadSize(content);
  // Clients always accept gzip, among others. They name it alone when their caller asks for it.
  const packs = sizeBytes > 0 && headerOf(request, 'accept-encoding')?.trim() === 'gzip';
  const name = encodeURIComponent(posix.basename(path)).replace(/['()*]/g, percent);
  response.writeHead(200, {
    // A browser must never run a sandbox's file as a page of the node's.
    'content-type': 'application/octet-stream',
    'x-content-type-options': 'nosniff',
    'content-disposition': `attachment; filename*=UTF-8''${name}`,
    'cache-control': 'no-store',
    ...(packs ? { 'content-encoding': 'gzip' } : { 'content-length': sizeBytes }),
  });
  const chunks = chunksOf(steps, content, signal);
  await (packs ? pipeline(chunks, createGzip({ level: 1 }), response) : pipeline(chunks, response));
}
