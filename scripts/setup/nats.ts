// Finds a nats-server that is safe in a cluster, for the tests and for chaos runs. Debian 12's is not.
import { existsSync } from 'node:fs';
import { mkdir, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { runTool, withLock } from '../../backends/host/tools.js';
import { hostDistribution, hostSources } from '../../backends/images/apt-sources.js';
import { CLUSTER_VERSION_MIN, isAtLeast } from '../../journal/nats/version.js';
import { findServerProgram, versionOf } from '../../journal/server/process.js';

const DEBIAN_13 = 'trixie';
const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';
const ADVICE = `Put nats-server ${CLUSTER_VERSION_MIN} or later on the PATH.`;

const APT_PATHS = {
  'Dir::Etc::SourceList': 'sources.list',
  'Dir::Etc::SourceParts': 'none',
  'Dir::Etc::Preferences': 'empty',
  'Dir::Etc::PreferencesParts': 'none',
  'Dir::State::Lists': 'state/lists',
  'Dir::State::status': 'empty',
  'Dir::Cache': 'cache',
};

/** Read after the host's settings, so it can switch off the hooks that refresh the host's own caches. */
const APT_SETTINGS = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
APT::Update::Error-Mode "any";
Acquire::Retries "3";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
`;

async function isSafe(program: string): Promise<boolean> {
  return existsSync(program) && isAtLeast(await versionOf(program), CLUSTER_VERSION_MIN);
}

/** Debian 13 on the mirror that this host gets its own release from. */
async function debian13Source(scratch: string): Promise<string> {
  const distribution = await hostDistribution();
  const sources = distribution.id === 'debian' ? await hostSources(distribution, scratch) : [];
  const mirror = sources
    .find((line) => !line.endsWith('-security main'))
    ?.split(' ')
    .at(-3);
  if (!mirror)
    throw new Error(
      `This system's nats-server is unsafe in a cluster, and it has no Debian mirror. ${ADVICE}`,
    );
  return `deb [signed-by=${KEYRING}] ${mirror} ${DEBIAN_13} main\n`;
}

/** apt checks the signatures. It reads the host's settings, but keeps all of its state in `scratch`. */
async function unpack(scratch: string): Promise<string> {
  for (const folder of ['state/lists/partial', 'cache', 'none'])
    await mkdir(join(scratch, folder), { recursive: true });
  await writeFile(join(scratch, 'sources.list'), await debian13Source(scratch));
  await writeFile(join(scratch, 'empty'), '');
  await writeFile(join(scratch, 'apt.conf'), APT_SETTINGS);
  const options = Object.entries(APT_PATHS).flatMap(([name, path]) => [
    '-o',
    `${name}=${join(scratch, path)}`,
  ]);
  const apt = [`--chdir=${scratch}`, 'apt-get', '--config-file', join(scratch, 'apt.conf'), ...options];
  await runTool('env', [...apt, 'update']);
  await runTool('env', [...apt, 'download', 'nats-server']);
  const archive = (await readdir(scratch)).find((file) => file.endsWith('.deb'));
  await runTool('dpkg-deb', [
    '--extract',
    join(scratch, archive ?? 'nats-server.deb'),
    join(scratch, 'root'),
  ]);
  const program = ['usr/sbin', 'usr/bin']
    .map((folder) => join(scratch, 'root', folder, 'nats-server'))
    .find(existsSync);
  if (!program || !(await isSafe(program)))
    throw new Error(`Debian 13's package has no usable nats-server. ${ADVICE}`);
  return program;
}

/** The system's server if it is new enough. Otherwise Debian 13's, unpacked once into the store. */
export async function clusterServerPath(
  store: string,
  say: (message: string) => void = () => {},
): Promise<string> {
  const system = findServerProgram();
  if (system && (await isSafe(system))) return system;
  const folder = resolve(store, 'nats');
  const program = join(folder, 'nats-server');
  if (await isSafe(program)) return program;
  await withLock(join(folder, 'lock'), async () => {
    if (await isSafe(program)) return;
    say("Fetching Debian 13's nats-server into the store, for clusters. The system's stays as it is.");
    const scratch = join(folder, 'fetching');
    await rm(scratch, { recursive: true, force: true });
    try {
      await rename(await unpack(scratch), program);
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  });
  return program;
}
