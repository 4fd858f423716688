// Debian's docker-registry on a free port of loopback.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { TOOL_PATH, runTool } from '../../host/tools.js';

export const LOGIN = { username: 'tester', password: 'open: sesame' };
/** bcrypt, at its lowest cost. */
const PASSWORD_HASH = '$2b$04$abcdefghijklmnopqrstuuLI5ZYefvaTAWJ5swj72N0TQyxmUyIh.';

export interface Registry {
  readonly port: number;
  /** As it begins a reference. */
  readonly host: string;
  /** The file in which it keeps a blob. */
  blobPath(digest: string): string;
  /** "METHOD PATH" of each request so far, those that were answered before the call included. */
  requests(): Promise<string[]>;
  /** Uploads the one image or index of an OCI layout as "repository:tag", and gives its reference. */
  push(layout: string, name: string, ...skopeoFlags: string[]): Promise<string>;
  stop(): Promise<void>;
}

/** Keeps its data in `folder`. With `login`, it demands LOGIN. It ends with this process at the latest. */
export async function startRegistry(folder: string, { login = false } = {}): Promise<Registry> {
  const [data, config, passwords] = [
    join(folder, 'data'),
    join(folder, 'config.yml'),
    join(folder, 'htpasswd'),
  ];
  await mkdir(data, { recursive: true });
  await writeFile(passwords, `${LOGIN.username}:${PASSWORD_HASH}\n`);
  const settings = {
    version: 0.1,
    storage: { filesystem: { rootdirectory: data } },
    http: { addr: '127.0.0.1:0', secret: 'test' },
    ...(login && { auth: { htpasswd: { realm: 'test', path: passwords } } }),
  };
  await writeFile(config, JSON.stringify(settings));
  const server = spawn('setpriv', ['--pdeathsig=KILL', 'docker-registry', 'serve', config], {
    env: { PATH: TOOL_PATH },
  });
  const ended = once(server, 'close');
  let accessLog = '';
  server.stdout.setEncoding('utf8').on('data', (text: string) => (accessLog += text));
  const port = await new Promise<number>((resolve, reject) => {
    let log = '';
    server.stderr.setEncoding('utf8').on('data', (text: string) => {
      log = log.slice(-4000) + text;
      const listening = /listening on 127\.0\.0\.1:(\d+)"/.exec(log);
      if (listening) resolve(Number(listening[1]));
    });
    ended.then(() => reject(new Error(`docker-registry did not start: ${log}`)), reject);
  });
  const host = `127.0.0.1:${port}`;
  let marks = 0;

  return {
    port,
    host,
    blobPath: (digest) =>
      join(data, 'docker/registry/v2/blobs/sha256', digest.slice(7, 9), digest.slice(7), 'data'),
    async requests() {
      // The log is written after the answer, so it is read up to a request of our own.
      const mark = `/mark-${++marks} `;
      await (await fetch(`http://${host}${mark.trim()}`)).arrayBuffer();
      while (!accessLog.includes(mark)) await once(server.stdout, 'data');
      return [...accessLog.matchAll(/"([A-Z]+ \/v2\/\S*)/g)].map(([, request]) => request!);
    },
    async push(layout, name, ...flags) {
      await runTool('skopeo', [
        ...['copy', '--quiet', '--all', '--dest-tls-verify=false', ...flags],
        login ? `--dest-creds=${LOGIN.username}:${LOGIN.password}` : '--dest-no-creds',
        ...[`oci:${layout}`, `docker://${host}/${name}`],
      ]);
      return `${host}/${name}`;
    },
    async stop() {
      server.kill('SIGKILL');
      await ended;
    },
  };
}
