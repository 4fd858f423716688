// A FUSE mount of the loopback S3 server's bucket.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, readFile, realpath } from 'node:fs/promises';
import { setTimeout as delay } from 'node:timers/promises';
import { TOOL_PATH } from '../../host/tools.js';
import { ACCESS_KEY, BUCKET } from './s3-server.js';

/** Those that docs/store.md gives. */
export const MOUNT_FLAGS = [
  ...['--vfs-cache-mode=off', '--dir-cache-time=1s', '--use-server-modtime', '--buffer-size=0'],
  ...['--vfs-read-chunk-size=32k', '--vfs-read-chunk-size-limit=16M', '--vfs-read-wait=0'],
];

/** Those that it gives for `--layer-cache`. */
export const CACHE_FLAGS = [
  ...['--read-only', '--vfs-cache-mode=full', '--vfs-cache-max-size=100G', '--dir-cache-time=1s'],
  ...[
    '--use-server-modtime',
    '--buffer-size=0',
    '--vfs-read-chunk-size=128k',
    '--vfs-read-chunk-size-limit=1M',
  ],
];

/** Stdin closes however the caller ends. Killing rclone then fails every call that waits in the mount. */
const KEEPER = `exec 3<&0
rclone mount "remote:${BUCKET}" "$0" "$@" </dev/null >/dev/null &
rclone=$!
echo $rclone
(read -r line <&3; kill -9 $rclone) 2>/dev/null &
wait $rclone 2>/dev/null
umount --lazy --no-canonicalize "$0"`;

export interface RcloneMount {
  readonly pid: number;
  /** Kills rclone and takes the mount away, which leaves an empty folder. */
  stop(): Promise<void>;
}

/** `port` is the S3 server's, or that of a throttle before it. A new mount has nothing cached. */
export async function mountRclone(folder: string, port: number, flags = MOUNT_FLAGS): Promise<RcloneMount> {
  await mkdir(folder, { recursive: true });
  const point = await realpath(folder);
  const keeper = spawn('sh', ['-c', KEEPER, point, '--config=/dev/null', '--s3-no-check-bucket', ...flags], {
    detached: true,
    env: {
      PATH: TOOL_PATH,
      RCLONE_CACHE_DIR: `${point}.cache`,
      RCLONE_CONFIG_REMOTE_TYPE: 's3',
      RCLONE_CONFIG_REMOTE_PROVIDER: 'Other',
      RCLONE_CONFIG_REMOTE_ENDPOINT: `http://127.0.0.1:${port}`,
      RCLONE_CONFIG_REMOTE_ACCESS_KEY_ID: ACCESS_KEY,
      RCLONE_CONFIG_REMOTE_SECRET_ACCESS_KEY: ACCESS_KEY,
    },
  });
  let complaint = '';
  keeper.stderr.on('data', (text) => (complaint = `${complaint}${text}`.slice(-2000)));
  const ended = once(keeper, 'exit');
  const pid = Number(String(await once(keeper.stdout, 'data')));
  while (!(await readFile('/proc/self/mountinfo', 'utf8')).includes(` ${point.replaceAll(' ', '\\040')} `)) {
    if (keeper.exitCode !== null) throw new Error(`rclone did not mount ${point}: ${complaint}`);
    await delay(10);
  }
  return {
    pid,
    async stop() {
      keeper.stdin.destroy();
      await ended;
    },
  };
}
