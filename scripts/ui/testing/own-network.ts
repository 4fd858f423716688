// Import this first. It runs the program again in a network namespace that has only loopback.
// Whatever its flags, Chromium asks the kernel for a route to a public address, to learn whether IPv6 works.
import { spawnSync } from 'node:child_process';
import { TOOL_PATH } from '../../../backends/host/tools.js';

const ENTER = `PATH=$0 ip link set lo up && exec "$@"`;

if (process.env.ROLLBOX_OWN_NETWORK !== String(process.ppid)) {
  // Signals reach the whole process group. Stay until the program has cleaned up.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  const { status, error } = spawnSync('unshare', ['--net', 'sh', '-c', ENTER, TOOL_PATH, ...process.argv], {
    stdio: 'inherit',
    env: { ...process.env, ROLLBOX_OWN_NETWORK: String(process.pid) },
  });
  if (error) throw error;
  process.exit(status ?? 1);
}
