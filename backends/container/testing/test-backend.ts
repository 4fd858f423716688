// A real container backend in a home of its own, removed with the test.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import type { Test } from 'tap';
import type { Guest, Placement, Work } from '../../../actors/ports/backend.js';
import { SILENT } from '../../../actors/ports/world.js';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import type { SandboxSpec } from '../../../actors/protocol/options.js';
import { findTree } from '../../host/cgroup-tree.js';
import { ownHierarchies } from '../../host/hierarchies.js';
import { SandboxCgroups } from '../../host/sandbox-cgroups.js';
import { ensureBaseImage } from '../../images/base.js';
import { resolveImage } from '../../images/store.js';
import { backendFolder } from '../folders.js';
import { openContainerBackend, removeEverything } from '../index.js';

export const CHECKOUT = fileURLToPath(new URL('../../../..', import.meta.url));
export const STORE = process.env.ROLLBOX_STORE ?? join(CHECKOUT, '.cache/store');

/** Polls until `look` gives something truthy. The deadline only turns a hang into a failure. */
export async function until<T>(what: string, look: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await delay(10)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`gave up waiting until ${what}`);
}

export async function placementOf(id: string, changes: Partial<SandboxSpec> = {}): Promise<Placement> {
  const { cpus, memoryMb, processesMax, idleTimeoutMs, lifetimeMs } = DEFAULTS;
  const image = await resolveImage(STORE, 'base', []);
  const spec = { cpus, memoryMb, processesMax, idleTimeoutMs, lifetimeMs, image, env: {}, shellInit: '' };
  return {
    id,
    incarnation: 1,
    spec: { backend: 'container', priority: 'latency-sensitive', ...spec, ...changes },
    onGone() {},
  };
}

export function exec(command: string | string[], changes: object = {}): Work {
  return {
    ...{ kind: 'exec', command, timeoutMs: null, cpuTimeoutMs: null, outputBytesMax: 1 << 20 },
    ...{ cwd: null, env: {}, user: null, stdin: null, keepStdinOpen: false, mergeStderr: true },
    ...changes,
  };
}

export class TestSandbox {
  #step: number;

  constructor(readonly guest: Guest) {
    this.#step = guest.highWater;
  }

  async run(command: string | string[], changes: object = {}) {
    const step = ++this.#step;
    const end = await this.guest.run(step, exec(command, changes));
    this.guest.acknowledge(step);
    return { ...end, text: Buffer.from(end.stdout).toString().trim() };
  }

  /** Both streams, trimmed. */
  async text(command: string | string[], changes: object = {}): Promise<string> {
    return (await this.run(command, changes)).text;
  }

  python(code: string): Promise<string> {
    return this.text(['python3', '-c', code]);
  }
}

export class TestBackend {
  backend: Awaited<ReturnType<typeof openContainerBackend>>;

  constructor(
    readonly home: string,
    readonly store: string,
  ) {}

  /** Makes the home but opens no backend on it. `below` is a path inside the temporary folder. */
  static async prepare(t: Test, { below = '', store = STORE } = {}): Promise<TestBackend> {
    await ensureBaseImage({ store: STORE });
    const folder = await mkdtemp(join(tmpdir(), 'rollbox-test-'));
    const made = new TestBackend(join(folder, below), store);
    t.teardown(async () => {
      await made.removeEverything();
      await rm(folder, { recursive: true });
    });
    return made;
  }

  static async open(t: Test, options = {}): Promise<TestBackend> {
    const made = await TestBackend.prepare(t, options);
    await made.reopen();
    return made;
  }

  async reopen(options: { memoryMb?: number | null; ociRuntime?: string } = {}): Promise<void> {
    await this.backend?.close();
    this.backend = await openContainerBackend({
      home: this.home,
      store: this.store,
      logger: SILENT,
      ociRuntime: process.env.TEST_OCI_RUNTIME,
      ...options,
    });
  }

  async removeEverything(): Promise<void> {
    await this.backend?.close();
    await removeEverything({ home: this.home, logger: SILENT });
  }

  async create(id: string, changes: Partial<SandboxSpec> = {}): Promise<TestSandbox> {
    return new TestSandbox(await this.backend.create(await placementOf(id, changes)));
  }

  /** A host path of a file that the sandbox has written. */
  written(id: string, path: string): string {
    return join(this.home, 'containers/sandboxes', id, 'upper', path);
  }

  tree() {
    return findTree(backendFolder(this.home), ownHierarchies());
  }

  async cgroups(id: string): Promise<SandboxCgroups> {
    return new SandboxCgroups(await this.tree(), id);
  }
}
