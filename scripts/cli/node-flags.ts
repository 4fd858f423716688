// The flags that `up` and `node` share.
import { resolve } from 'node:path';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { ID_PATTERN } from '../../actors/protocol/subjects.js';
import { DEFAULT_SETTINGS as DEFAULTS } from '../../actors/settings.js';
import { parseReference } from '../../backends/images/import/reference.js';
import type { NodeConfig } from '../node/config.js';
import { addService, readClosedRanges } from '../node/network-settings.js';
import { duration, existingFile, memory, positive, showDuration, size, whole } from './values.js';

/** `parse` is null for a flag that takes no value. */
type Flag = [key: keyof NodeConfig, flags: string, parse: ((text: string) => unknown) | null, help: string];

function text(value: string): string {
  if (value.trim()) return value.trim();
  throw new InvalidArgumentError('It must not be empty.');
}

function program(value: string): string {
  return value.includes('/') ? resolve(value) : text(value);
}

function nodeId(value: string): string {
  if (ID_PATTERN.test(value)) return value;
  throw new InvalidArgumentError(
    'Give 1 to 64 letters, digits, "-" or "_", beginning with a letter or digit.',
  );
}

function hosts(value: string): string {
  const all = value.split(',').map((host) => host.trim().toLowerCase());
  if (all.every((host) => ['*', 'none'].includes(host) || parseReference(`${host}/image`)?.registry === host))
    return all.join(',');
  throw new InvalidArgumentError(
    'Give hosts without a scheme or path, as in registry.example.com,10.0.0.7:5000; or * or none.',
  );
}

function logLevel(value: string): string {
  if (['debug', 'info', 'warn', 'error'].includes(value)) return value;
  throw new InvalidArgumentError('Give debug, info, warn or error.');
}

function asFlag<T>(parse: (text: string, earlier?: T) => T): (text: string, earlier?: T) => T {
  return (value, earlier) => {
    try {
      return parse(value, earlier);
    } catch (error) {
      throw new InvalidArgumentError((error as Error).message);
    }
  };
}

// prettier-ignore
const GROUPS: Record<string, Flag[]> = {
  'Node:': [
    ['nodeId', '--node-id <id>', nodeId, 'its name in the cluster (default: the host name and a random part)'],
    ['listen', '--listen <host[:port]>', text, 'open the private NATS server to other hosts, as in 0.0.0.0:4222'],
    ['layerStore', '--layer-store <folder>', (value) => resolve(text(value)), 'where images are kept (default: ROLLBOX_STORE, or in the home)'],
    ['layerCache', '--layer-cache <folder>', (value) => resolve(text(value)), 'a second, caching mount of the store to read layers from'],
    ['httpPort', '--http-port <port>', whole(0, 65_535), 'the port of the gateway, /health and /metrics (default: the last one, or a free one)'],
    ['httpHost', '--http-host <address>', text, 'open that port to other hosts, as in 0.0.0.0 (default: 127.0.0.1)'],
    ['ociRuntime', '--oci-runtime <program>', program, 'what starts its containers: crun or runc, by name or path (default: crun)'],
    ['e2bInternet', '--e2b-internet', null, 'give sandboxes made through E2B\'s API the internet unless they decline it, as E2B does'],
    ['e2bInternet', '--no-e2b-internet', null, 'give them only what their allowOut names (the default)'],
    ['logLevel', '--log-level <level>', logLevel, 'debug, info, warn or error (default: info)'],
  ],
  'Images:': [
    ['registries', '--registries <hosts>', hosts, 'registries that workers may have it import from, separated by commas; * is any (default: none)'],
    ['registryAuthFile', '--registry-auth <file>', existingFile, 'their credentials, as "docker login" writes them'],
    ['coherentStore', '--coherent-store', null, 'the store\'s mount shows every host\'s changes at once, so "image gc" may run beside other hosts'],
  ],
  'Networks of sandboxes:': [
    ['services', '--service <name=hosts>', asFlag(addService), 'a name that sandboxes may be allowed, as in pypi=pypi.org:443,files.pythonhosted.org:443; repeat it for more'],
    ['closedRanges', '--closed-ranges <ranges>', asFlag(readClosedRanges), 'addresses and ranges that only a service can open, separated by commas (default: none)'],
  ],
  'Your own NATS:': [
    ['url', '--url <urls>', text, 'its servers, separated by commas (default: ROLLBOX_URL, or a private server)'],
    ['token', '--token <token>', text, 'its token; ROLLBOX_TOKEN keeps it out of the process list'],
    ['credsFile', '--creds <file>', existingFile, 'a NATS credentials file'],
    ['caFile', '--tls-ca <file>', existingFile, 'the authority that signed the servers\' certificates'],
    ['certFile', '--tls-cert <file>', existingFile, 'this node\'s certificate'],
    ['keyFile', '--tls-key <file>', existingFile, 'its key'],
  ],
  'Journal:': [
    ['replicas', '--replicas <count>', whole(1, 5), 'copies of each stream, when the cluster is first set up'],
    ['shardCount', '--shards <count>', whole(1, 256), 'streams for sandboxes, when the cluster is first set up'],
    ['storeBytesMax', '--store-size <size>', size, 'what the journal and blobs may take in all, as in 20GiB'],
    ['journalBytesMax', '--journal-size <size>', size, `what one sandbox may store (default: ${DEFAULTS.journalBytesMax / 2 ** 30}GiB)`],
    ['retentionMs', '--retention <duration>', duration, `how long finished trajectories are kept (default: ${showDuration(DEFAULTS.retentionMs)})`],
    ['sweepMs', '--sweep <duration>', duration, `how often older ones are purged (default: ${showDuration(DEFAULTS.sweepMs)})`],
  ],
  'Overcommit:': [
    ['swapMb', '--swap <size>', memory, 'add a swap file in the home, which "rollbox down" removes'],
    ['memoryMb', '--memory <size>', memory, 'a hard limit on all its sandboxes together (default: the machine\'s memory)'],
    ['memoryHeadroomMb', '--memory-headroom <size>', memory, 'hold creations and steps back with less available (default: 1/16 of its memory, at least 256MiB)'],
    ['memoryOvercommit', '--memory-overcommit <ratio>', positive, 'stop admitting once its memory is asked for this many times over (default: use alone decides)'],
    ['cpuOvercommit', '--cpu-overcommit <ratio>', positive, 'the same for its cores'],
    ['prefetch', '--prefetch', null, 'read a paused sandbox\'s memory back before it wakes (the default)'],
    ['prefetch', '--no-prefetch', null, 'wake it at once, and let it fault its pages in'],
  ],
  'Disk:': [
    ['diskHeadroomMb', '--disk-headroom <size>', memory, 'hold creations back with less free (default: 1/8 of the home\'s disk, at most 1GiB)'],
    ['diskAllowanceMb', '--disk-allowance <size>', memory, 'what a sandbox without a disk limit may hold and never be blamed (default: 1/4 of the disk, at most 10GiB)'],
  ],
  'Capacity and failure:': [
    ['sandboxesMax', '--sandboxes-max <count>', whole(1), `sandboxes on this node (default: ${DEFAULTS.sandboxesMax})`],
    ['startingMax', '--starting-max <count>', whole(1), `sandboxes being started at once (default: ${DEFAULTS.startingMax})`],
    ['callsMax', '--calls-max <count>', whole(1, 1000), 'calls that run at once (default: four for each core)'],
    ['callQueueMax', '--call-queue-max <count>', whole(1), `calls that may wait (default: ${DEFAULTS.callQueueMax})`],
    ['cellIdleMs', '--call-idle <duration>', duration, 'how long a warm container is kept without a call (default: 1m)'],
    ['queueMax', '--queue-max <count>', whole(0), `creations that may wait for room (default: ${DEFAULTS.queueMax})`],
    ['queueWaitMs', '--queue-wait <duration>', duration, `how long each may wait (default: ${showDuration(DEFAULTS.queueWaitMs)})`],
    ['heartbeatMs', '--heartbeat <duration>', duration, `time between heartbeats (default: ${showDuration(DEFAULTS.heartbeatMs)})`],
    ['graceMs', '--grace <duration>', duration, `silence after which a node's sandboxes are lost (default: ${showDuration(DEFAULTS.graceMs)})`],
  ],
};

export function addNodeFlags(command: Command): Command {
  command.option('--reset', 'forget the settings that the home remembers from earlier starts');
  for (const [group, flags] of Object.entries(GROUPS)) {
    for (const [, spelling, parse, help] of flags) {
      const option = new Option(spelling, help).helpGroup(group);
      command.addOption(parse ? option.argParser(parse) : option);
    }
  }
  return command;
}

/** What the flags and the environment say, and no more: the home supplies the rest. */
export function givenConfig(options: Record<string, unknown>): NodeConfig {
  const { ROLLBOX_URL, ROLLBOX_TOKEN, ROLLBOX_STORE } = process.env;
  const given: Record<string, unknown> = {};
  if (ROLLBOX_URL) given.url = ROLLBOX_URL;
  if (ROLLBOX_TOKEN && (ROLLBOX_URL || options.url) && !options.creds) given.token = ROLLBOX_TOKEN;
  if (ROLLBOX_STORE) given.layerStore = resolve(ROLLBOX_STORE);
  for (const [key, spelling] of Object.values(GROUPS).flat()) {
    const value = options[new Option(spelling).attributeName()];
    if (value !== undefined) given[key] = value;
  }
  return given;
}
