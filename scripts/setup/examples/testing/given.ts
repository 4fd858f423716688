// Runs the module that its argument names, with the names that the manual's TypeScript takes for granted.
import { readFile, writeFile } from 'node:fs/promises';
import { pathToFileURL } from 'node:url';
import { connect, type Sandbox } from '../../../../sdk/index.js';

const client = await connect();
Object.assign(globalThis, {
  client,
  connect,
  readFile,
  writeFile,
  box: await client.sandbox(),
  prompt: 'Write a number to /tmp/answer.',
  policy: () => 'echo 42 > /tmp/answer',
  rollout: (box: Sandbox) => box.shell('python3 -m unittest'),
  solution: 'print(sum(map(int, input().split())))',
  tests: [{ input: '1 2', output: '3' }],
});
await import(pathToFileURL(process.argv[2]).href);

if (process.listenerCount('SIGTERM') === 0) process.exit(0);
// The example is a handler, which ends the process itself, with 143.
process.on('exit', (code) => (process.exitCode = code === 143 ? 0 : 1));
process.kill(process.pid, 'SIGTERM');
setInterval(() => {}, 1000);
