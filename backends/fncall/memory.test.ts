import t from 'tap';
import { TestBackend } from '../container/testing/test-backend.js';
import { openCells } from './index.js';

t.test("a kill by the node's shortage is an error, and one at the call's own limit a result", async (t) => {
  const node = await TestBackend.prepare(t);
  await node.reopen({ memoryMb: 128 });
  const cells = await openCells(node.backend);
  const spec = { image: await cells.resolve('base', []), env: {}, python: null };
  let cell = await cells.open(spec);
  const allocate = async (sizeMb: number, memoryMb: number) => {
    if (cell.spent) cell = await cell.close().then(() => cells.open(spec));
    return cell.run({
      ...{ argv: ['python3', '-c', `b"x" * (${sizeMb} << 20)`], env: {}, stdin: new Uint8Array() },
      ...{ mergeStderr: false, files: {}, returnFiles: [], returnBytesMax: 0, keep: false },
      limits: {
        timeoutMs: 60_000,
        cpuTimeoutMs: null,
        outputBytesMax: 100,
        cpus: 1,
        memoryMb,
        diskMb: 1,
        processesMax: 8,
      },
    });
  };
  t.equal((await allocate(200, 32)).outcome, 'out-of-memory');
  await t.rejects(allocate(200, 1024), { code: 'host-memory', blame: 'platform' });
  t.equal((await allocate(200, 32)).outcome, 'out-of-memory');
  t.equal((await allocate(40, 64)).exitCode, 0);
  await t.rejects(
    allocate(0, 0.1),
    { code: 'lost' },
    "what a used cell holds is not the next program's fault",
  );
  t.equal((await allocate(0, 0.1)).outcome, 'out-of-memory', 'in a new cell, the limit is too low');
  await cell.close();
});
