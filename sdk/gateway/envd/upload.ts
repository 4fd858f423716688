// `POST /files`: one `write` step for each file, in their order.
import type { IncomingMessage } from 'node:http';
import { posix } from 'node:path';
import { planStep } from '../../client/steps.js';
import { HttpError } from '../errors.js';
import { sendJson, type Exchange } from '../exchange.js';
import { entry } from './entries.js';
import { askTool, resolver } from './file-tool.js';
import { ENVD_LIMITS } from './limits.js';
import type { Session } from './session.js';
import { spooled } from './spool.js';
import { partsOf } from './upload-body.js';

/** As NAME=VALUE. A header's name has no "=". */
function metadataOf({ headers }: IncomingMessage): string[] {
  const pairs = Object.entries(headers).flatMap(([header, value]) => {
    const name = /^x-metadata-(.*)$/.exec(header)?.[1];
    if (name === undefined) return [];
    if (name.length > 0 && name.length <= 128) return [`${name}=${String(value)}`];
    throw new HttpError(400, 'A name in the metadata has 1 to 128 characters.');
  });
  // A file system takes about this much for each beside its text.
  if (pairs.reduce((sum, pair) => sum + pair.length + 24, 0) <= ENVD_LIMITS.metadataBytes) return pairs;
  throw new HttpError(400, `A file has at most ${ENVD_LIMITS.metadataBytes} bytes of metadata.`);
}

export async function upload({ request, response, url }: Exchange, session: Session): Promise<void> {
  const { steps, user, signal } = session;
  const pairs = metadataOf(request);
  const resolve = resolver(session);
  const onlyPath = url.searchParams.get('path');
  const written: object[] = [];
  for await (const { filename, content } of partsOf(request)) {
    // Also what keeps a signed URL to the path that was signed.
    if (onlyPath && written.length > 0)
      throw new HttpError(400, 'With "path", send one file. Only the first was written.');
    const given = onlyPath || filename;
    if (!given)
      throw new HttpError(400, 'Name the file, with "path" in the query or a filename in the form.');
    const path = await resolve(given);
    await spooled(content, ({ payload, upload: blob }) =>
      steps.perform(planStep('files.write', { kind: 'write', path, data: payload, user }, { signal }, blob)),
    );
    const about = pairs.length > 0 ? await askTool(session, entry, 'label', path, ...pairs) : null;
    written.push({ name: posix.basename(path), type: 'file', path, metadata: about?.metadata });
  }
  if (written.length === 0) throw new HttpError(400, 'The form has no file.');
  // What follows a form's last boundary.
  request.resume();
  sendJson(response, 200, written);
}
