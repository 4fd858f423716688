// s3-process.js FOLDER BUCKET serves S3 on loopback until its stdin ends, and prints its port.
//
// s3rver spends milliseconds on a request, on cores that a real store would not share with the node. So ranges of
// layers, which are most requests, are answered here from its files.
import { closeSync, fstatSync, openSync, readFileSync, readSync } from 'node:fs';
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import { createRequire } from 'node:module';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { makeAtomic, type Files } from './s3-files.js';

/** A longer range is s3rver's, which streams it. */
const RANGE_BYTES_MAX = 4 * 2 ** 20;

interface S3rver {
  readonly store: Files;
  configureBuckets(): Promise<void>;
  callback(): RequestListener;
}

const [directory = '', bucket = ''] = process.argv.slice(2);

/** False if it has left the request alone. */
function serveRange({ method, url = '', headers }: IncomingMessage, response: ServerResponse): boolean {
  const key = /^\/\w+\/layers\/\w[\w.]*(?=\?x-id=GetObject$|$)/.exec(url)?.[0];
  const range = /^bytes=(\d+)-(\d+)$/.exec(headers.range ?? '');
  if (method !== 'GET' || !key || !range) return false;
  const object = join(directory, `${key}._S3rver_object`);
  let file: number | undefined;
  try {
    file = openSync(object, 'r');
    const { size, mtime } = fstatSync(file);
    const [first, last] = [Number(range[1]), Math.min(Number(range[2]), size - 1)];
    if (last < first || last - first >= RANGE_BYTES_MAX) return false;
    const body = Buffer.allocUnsafe(last - first + 1);
    if (readSync(file, body, 0, body.length, first) < body.length) return false;
    response.writeHead(206, {
      'Content-Length': body.length,
      'Content-Range': `bytes ${first}-${last}/${size}`,
      ETag: `"${readFileSync(`${object}.md5`, 'utf8')}"`,
      'Last-Modified': mtime.toUTCString(),
    });
    response.end(body);
    return true;
  } catch {
    // s3rver has the right answer for an object that is missing.
    return false;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

process.stdin.on('end', () => process.exit()).resume();
const S3rver = createRequire(import.meta.url)('s3rver') as new (options: object) => S3rver;
const s3rver = new S3rver({
  directory,
  silent: true,
  vhostBuckets: false,
  configureBuckets: [{ name: bucket }],
});
makeAtomic(s3rver.store);
await s3rver.configureBuckets();
const serveOther = s3rver.callback();
const server = createServer(
  (request, response) => serveRange(request, response) || serveOther(request, response),
);
server.listen(0, '127.0.0.1', () => console.log(String((server.address() as AddressInfo).port)));
