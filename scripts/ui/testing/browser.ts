// Chromium, for the page's tests and its benchmark. They import own-network.ts first.
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium, type Browser } from 'playwright-core';
import { TOOL_PATH } from '../../../backends/host/tools.js';

export function launchBrowser(): Promise<Browser> {
  const executablePath = TOOL_PATH.split(delimiter)
    .map((folder) => join(folder, 'chromium'))
    .find((path) => existsSync(path));
  if (!executablePath) throw new Error('Chromium is not on the PATH. Install it: apt-get install chromium.');
  return chromium.launch({
    executablePath,
    args: [
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
      '--no-proxy-server',
      '--disable-gpu',
      '--disable-quic',
      '--no-first-run',
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-sync',
    ],
  });
}
