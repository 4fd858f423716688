// Finds where this host gets its own distribution from. apt does the parsing, so both source formats work.
import { existsSync } from 'node:fs';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { runTool } from '../host/tools.js';

export interface Distribution {
  readonly id: 'debian' | 'ubuntu';
  readonly codename: string;
}

const TARGET_FORMAT = '$(ORIGIN) $(CODENAME) $(RELEASE) $(COMPONENT) $(REPO_URI)';

/** Derivatives of Ubuntu, such as Mint, name the release that they are built on. */
export function distributionOf(osRelease: string): Distribution {
  const field = (name: string): string | undefined =>
    new RegExp(`^${name}=["']?([\\w.-]+)`, 'm').exec(osRelease)?.[1];
  const ubuntu = field('UBUNTU_CODENAME');
  if (ubuntu) return { id: 'ubuntu', codename: ubuntu };
  const codename = field('VERSION_CODENAME');
  if (field('ID') === 'debian' && codename) return { id: 'debian', codename };
  throw new Error(
    `The base image is built on Debian or Ubuntu, and this is ${field('ID') ?? 'another system'}. ` +
      'Build it on such a machine, and copy or share its store (ROLLBOX_STORE).',
  );
}

export async function hostDistribution(): Promise<Distribution> {
  return distributionOf(await readFile('/etc/os-release', 'utf8'));
}

/**
 * One-line sources for the distribution's own `main`, from lines in TARGET_FORMAT. Third parties reuse its
 * suite names, so the origin that a repository declares decides.
 */
export function ownSources(
  targets: string,
  { id, codename }: Distribution,
  keyring: string | null,
): string[] {
  const codenames = [codename, `${codename}-updates`, `${codename}-security`];
  const options = keyring ? `[signed-by=${keyring}] ` : '';
  const sources = new Set<string>();
  for (const line of targets.split('\n')) {
    const [origin = '', declared = '', suite = '', component, uri] = line.split(' ');
    const own = origin.toLowerCase() === id && codenames.includes(declared) && component === 'main';
    if (own && !/-(backports|proposed)/.test(suite)) sources.add(`deb ${options}${uri} ${suite} main`);
  }
  return [...sources];
}

/** `scratch` takes package lists if the host has none, which leaves the host's apt as it was. */
export async function hostSources(distribution: Distribution, scratch: string): Promise<string[]> {
  const keyring = `/usr/share/keyrings/${distribution.id}-archive-keyring.gpg`;
  const find = async (options: string[]): Promise<string[]> => {
    const query = ['indextargets', '--format', TARGET_FORMAT, 'Identifier: Packages'];
    const targets = await runTool('apt-get', [...options, ...query]);
    return ownSources(targets, distribution, existsSync(keyring) ? keyring : null);
  };
  const known = await find([]);
  if (known.length > 0) return known;

  await mkdir(join(scratch, 'lists/partial'), { recursive: true });
  const options = ['-o', `Dir::State::Lists=${scratch}/lists`, '-o', `Dir::Cache=${scratch}`];
  // A third party's broken entry fails the update, though the distribution's lists have arrived.
  let complaint = '';
  await runTool('apt-get', [...options, 'update'], (text) => (complaint += text)).catch(() => {});
  const fetched = await find(options);
  if (fetched.length > 0) return fetched;
  throw new Error(
    `apt has no working source for ${distribution.id} ${distribution.codename}. ` +
      `Make "apt-get update" work, then try again. ${complaint.trim()}`,
  );
}

/** The host's settings for reaching its sources: proxies, certificates, credentials and date checks. */
export async function hostAptOptions(): Promise<string[]> {
  const dump = await runTool('apt-config', ['dump', 'Acquire']);
  return [
    ...dump.split('\n').filter((line) => /^Acquire::(https?::|Check-|Retries|ForceIP)\S* ".+";$/i.test(line)),
    'Dir::Etc::netrc "/etc/apt/auth.conf";',
    'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";',
  ];
}
