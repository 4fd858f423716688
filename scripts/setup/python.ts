// The virtual environment in which the Python SDK is tested and measured.
import { execFile } from 'node:child_process';
import { existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { sha256 } from '../../actors/protocol/codec.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { publish } from '../../backends/host/publish.js';
import { TOOL_PATH } from '../../backends/host/tools.js';
import { HOSTED_CLIENT } from '../../sdk/hosted-client.js';

export const PYTHON_SDK = 'sdk/python';

/** Files of sdk/python/requirements. Each includes the one before it. */
const TIERS = ['bench', 'test', 'long'] as const;
export type PythonTier = (typeof TIERS)[number];

/** TEST_PYTHON_ENV names an environment of your own, which is used as it is. */
export function pythonPath(root: string): string {
  return resolve(process.env.TEST_PYTHON_ENV || join(root, '.cache/python'), 'bin/python');
}

/** Installs with pip, because that follows the machine's own settings for its package index. */
export async function ensurePython(
  root: string,
  tier: PythonTier,
  say: (message: string) => void,
): Promise<void> {
  if (process.env.TEST_PYTHON_ENV) return;
  const folder = join(root, '.cache/python');
  const lists = join(root, PYTHON_SDK, 'requirements');
  const pins = sha256(
    readdirSync(lists)
      .map((file) => readFileSync(join(lists, file), 'utf8'))
      .join('\0'),
  );
  const stamp = (installed: PythonTier): string => join(folder, `${installed}-${pins}`);
  const has = (wanted: readonly PythonTier[]): boolean =>
    existsSync(pythonPath(root)) && wanted.some((each) => existsSync(stamp(each)));
  if (has(TIERS.slice(TIERS.indexOf(tier)))) return;

  say('Installing Python packages.');
  const python = (...args: string[]): Promise<unknown> =>
    promisify(execFile)('python3', args, { env: { ...process.env, PATH: TOOL_PATH } });
  if (!has(TIERS)) {
    rmSync(folder, { recursive: true, force: true });
    await python('-m', 'venv', '--without-pip', folder);
  }
  const flags = ['--quiet', '--no-deps', '--no-compile', '--disable-pip-version-check'];
  await python(
    '-m',
    'pip',
    '--python',
    pythonPath(root),
    'install',
    ...flags,
    '-r',
    join(lists, `${tier}.txt`),
  );
  writeFileSync(stamp(tier), '');
}

const WRITE_ZIP =
  'import sys, pathlib, rollbox.hosted._bundle as b; pathlib.Path(sys.argv[1]).write_bytes(b.client_zip())';

/** Packs the Python client that hosted loops run on, with its pinned dependencies, for the TypeScript SDK to send. */
export async function packHostedClient(root: string): Promise<void> {
  const cwd = join(root, PYTHON_SDK);
  await publish(HOSTED_CLIENT, (draft) =>
    promisify(execFile)(pythonPath(root), ['-B', '-c', WRITE_ZIP, draft], { cwd }),
  );
}

/** All else works without it, so a machine that reaches no Python index is only told. */
export async function offerHostedClient(root: string, say: (message: string) => void): Promise<void> {
  try {
    await ensurePython(root, 'bench', say);
    await packHostedClient(root);
  } catch (error) {
    say(
      `client.host() will not work from TypeScript, since its Python client was not packed. ${messageOf(error)}`,
    );
  }
}
