// The background daemon that `rollbox up` starts. Its configuration comes on stdin, where `ps` shows no token.
import { json } from 'node:stream/consumers';
import { messageOf } from '../../actors/protocol/errors.js';
import type { NodeConfig } from './config.js';
import { runDaemon } from './daemon.js';
import { homePaths } from './home-files.js';
import { boundedLogFile } from './log-file.js';

const home = process.argv[2] ?? '';
try {
  await runDaemon(home, (await json(process.stdin)) as NodeConfig, boundedLogFile(homePaths(home).log));
} catch (error) {
  process.stderr.write(`${messageOf(error)}\n`);
  process.exit(1);
}
