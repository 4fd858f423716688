import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, mkdtempSync, openSync, readFileSync, rmSync, statSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { SCREEN_LIMITS } from '../../actors/protocol/screen.js';
import { STORE, until } from '../container/testing/test-backend.js';
import { buildProgram } from '../host/programs.js';
import { runTool } from '../host/tools.js';
import { SerialPort, makeSerialPort, recorderWords } from './serial-port.js';

function hasReader(pipe: string): boolean {
  try {
    closeSync(openSync(pipe, constants.O_WRONLY | constants.O_NONBLOCK));
    return true;
  } catch {
    return false;
  }
}

t.test('the log keeps the latest output at its true offsets, and never grows', async (t) => {
  const folder = mkdtempSync(join(tmpdir(), 'rollbox-test-'));
  t.teardown(() => rmSync(folder, { recursive: true }));
  await makeSerialPort({ run: ([[, program, ...args]]) => runTool(program, args) }, folder);
  const recorder = await buildProgram({ store: STORE }, { name: 'recorder', owner: 'vm/recorder' });
  const port = new SerialPort(folder);
  t.teardown(() => port.close());
  const fileBytes = statSync(join(folder, 'serial.log')).size;
  const sent = Buffer.from(Array.from({ length: 350_000 }, (_, line) => `${line}\n`).join(''));

  // Two recorders in turn, as when the machine is saved and woken.
  for (const [from, to] of [
    [0, 1000],
    [1000, sent.length],
  ]) {
    const [program, ...args] = [...recorderWords(recorder), '/bin/true'];
    const child = spawn(program, args, { cwd: folder, detached: true, stdio: 'ignore' });
    await once(child, 'exit');
    try {
      await writeFile(join(folder, 'serial.out'), sent.subarray(from, to));
      await until('all is recorded', () => port.sizeBytes === to);
    } finally {
      process.kill(-child.pid!, 'SIGKILL');
    }
    await until('the recorder has let go of the pipe', () => !hasReader(join(folder, 'serial.out')));
  }

  const window = port.look({
    kind: 'serial-read',
    offset: 0,
    until: Buffer.from('\n300000\n'),
    timeoutMs: 1,
  });
  t.equal(window.logOffset, sent.length - SCREEN_LIMITS.serialLogBytes);
  t.ok(sent.subarray(window.logOffset).equals(window.log));
  t.equal(window.logOffset + window.foundAt!, sent.indexOf('\n300000\n'));
  t.ok(sent.length > fileBytes, 'the ring has gone round');
  t.equal(readFileSync(join(folder, 'serial.log')).length, fileBytes);
});
