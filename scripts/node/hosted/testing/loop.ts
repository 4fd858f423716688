import type { HostOptions } from '../../../../sdk/index.js';

/** The options that host a loop whose function has this body. */
export function loop(name: string, body: string, more: Partial<HostOptions> = {}): HostOptions {
  const source = `import os, socket, time, rollbox\ndef main(client, input):\n${body.replace(/^/gm, ' ')}`;
  return { name, files: { 'agent.py': source }, ...more };
}
