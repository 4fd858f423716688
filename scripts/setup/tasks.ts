// What the npm scripts do once main.js has built the checkout.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { join, resolve } from 'node:path';
import { messageOf } from '../../actors/protocol/errors.js';
import { fillMachineCache } from './machine-cache.js';
import { clusterServerPath } from './nats.js';
import {
  BENCH_PACKAGES,
  NODE_PACKAGES,
  PYTHON_PACKAGES,
  SQLITE_PACKAGES,
  TEST_PACKAGES,
  ensurePackages,
  type Packages,
} from './packages.js';
import { prepareStore } from './prepare.js';
import { ensurePython, offerHostedClient, type PythonTier } from './python.js';
import { buildSqlite, sqliteWorks } from './sqlite.js';
import { planSuite, pythonTierOf } from './suite/plan.js';
import { runSuite } from './suite/suite.js';

const say = (message: string): void => console.error(message);

interface Extras {
  readonly packages?: Packages;
  readonly python?: PythonTier;
  /** Follows the base image, while SQLite may still be compiling. */
  readonly more?: () => Promise<void>;
}

async function setUp(root: string, store: string, { packages, python, more }: Extras = {}): Promise<void> {
  const compile = !(await sqliteWorks());
  await ensurePackages(
    { ...NODE_PACKAGES, ...PYTHON_PACKAGES, ...(compile && SQLITE_PACKAGES), ...packages },
    say,
  );
  // All are left to finish, so that a failure of one leaves no build running behind our back.
  const builds = await Promise.allSettled([
    compile && buildSqlite(say),
    prepareStore({ store, onProgress: say }).then(more),
    Promise.resolve(python && ensurePython(root, python, say)).then(() => offerHostedClient(root, say)),
  ]);
  for (const build of builds) if (build.status === 'rejected') throw build.reason;
}

async function runProgram(path: string, args: readonly string[]): Promise<number> {
  const child = spawn(process.execPath, [path, ...args], { stdio: 'inherit' });
  // The terminal sends Ctrl-C to the child as well. Stay until it has cleaned up.
  process.on('SIGINT', () => {});
  process.on('SIGTERM', () => child.kill('SIGTERM'));
  const [code, signal] = (await once(child, 'exit')) as [number | null, NodeJS.Signals];
  return code ?? 128 + constants.signals[signal];
}

/** Sets the machine up for the task, runs it, and gives its exit code. */
export async function runTask(root: string, task: string, args: readonly string[]): Promise<number> {
  const store = resolve(process.env.ROLLBOX_STORE || join(root, '.cache/store'));
  process.env.ROLLBOX_STORE = store;
  switch (task) {
    case 'test': {
      const jobs = planSuite(root, args, process.env.INIT_CWD ?? root);
      // The tests are to go the same way whether or not this machine has KVM.
      process.env.ROLLBOX_ACCELERATOR ||= 'emulation';
      const more = (): Promise<void> =>
        fillMachineCache(store, say).catch((error: unknown) => {
          say(`The tests of virtual machines will try their set-up again. ${messageOf(error)}`);
        });
      await setUp(root, store, { packages: TEST_PACKAGES, python: pythonTierOf(jobs), more });
      await clusterServerPath(store, say).catch((error: unknown) => {
        say(`The tests that need a NATS cluster will fail. ${messageOf(error)}`);
      });
      return runSuite(root, jobs);
    }
    case 'start':
      await setUp(root, store);
      return runProgram(join(root, 'dist/scripts/demo/main.js'), args);
    case 'bench':
      await setUp(root, store, { packages: BENCH_PACKAGES, python: 'bench' });
      return runProgram(join(root, 'dist/scripts/bench/main.js'), args);
    case 'setup':
      await setUp(root, store);
      say('Ready.');
      return 0;
    default:
      throw new Error(`There is no task "${task}". Use test, start, bench or setup.`);
  }
}
