// Three real servers on loopback.
import { spawn, type ChildProcess } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Test } from 'tap';
import { LOOPBACK, drawPort, greets, urlOf } from '../server/address.js';
import { until } from './servers.js';

export interface Member {
  readonly name: string;
  readonly url: string;
  start(): Promise<void>;
  kill(): Promise<void>;
}

export async function freePorts(count: number, host = LOOPBACK): Promise<number[]> {
  const ports = new Set<number>();
  while (ports.size < count) {
    const port = drawPort();
    const probe = createServer().listen(port, host);
    await once(probe, 'listening').then(
      () => ports.add(port),
      () => {},
    );
    await new Promise((resolve) => probe.close(resolve));
  }
  return [...ports];
}

/** None is started yet. */
export async function planCluster(t: Test, program: string): Promise<Member[]> {
  const folder = mkdtempSync(join(tmpdir(), 'rollbox-cluster-'));
  // On an address of its own, no other test takes a port between now and the member's start.
  const host = `127.${randomInt(1, 255)}.${randomInt(256)}.1`;
  const ports = await freePorts(6, host);
  const routes = ports.slice(3).map((port) => urlOf({ host, port }));
  const members = routes.map((route, at): Member => {
    const [name, address] = [`member${at}`, { host, port: ports[at] }];
    const own = ['--name', name, '--addr', host, '--port', String(address.port), '--jetstream'];
    const shared = ['--cluster_name', 'test', '--cluster', route, '--routes', routes.join(',')];
    let child: ChildProcess | undefined;
    return {
      name,
      url: urlOf(address),
      async start() {
        child = spawn(program, [...own, '--store_dir', join(folder, name), ...shared], { stdio: 'ignore' });
        await until(`${name} answers`, () => greets(address, name));
      },
      async kill() {
        if (child?.kill('SIGKILL')) await once(child, 'exit');
      },
    };
  });
  t.teardown(async () => {
    await Promise.all(members.map((member) => member.kill()));
    rmSync(folder, { recursive: true });
  });
  return members;
}
