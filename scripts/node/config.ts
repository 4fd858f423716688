// What an operator tells a node. The home remembers it, so that a later start is the same node.
import { z } from 'zod';
import { failure } from '../../actors/protocol/errors.js';
import { id } from '../../actors/protocol/fields.js';
import { ANY_NODE } from '../../actors/protocol/subjects.js';
import { DEFAULT_SETTINGS, type NodeSettings } from '../../actors/settings.js';
import { defaultHeadroomMb } from '../../actors/supervisor/admission.js';
import { homePaths, readHomeFile, writeHomeFile } from './home-files.js';
import { networkConfig } from './network-settings.js';

const text = z.string().min(1);
const positive = z.int().positive();

const settings = z
  .object({
    sandboxesMax: positive,
    startingMax: positive,
    callsMax: positive,
    callQueueMax: positive,
    cellIdleMs: positive,
    memoryHeadroomMb: z.int().min(0),
    diskHeadroomMb: positive,
    diskAllowanceMb: positive,
    memoryOvercommit: z.number().positive(),
    cpuOvercommit: z.number().positive(),
    prefetch: z.boolean(),
    queueMax: z.int().min(0),
    queueWaitMs: positive,
    heartbeatMs: positive,
    graceMs: positive,
    retentionMs: positive,
    sweepMs: positive,
    journalBytesMax: positive,
  })
  .partial();

const config = z
  .object({
    nodeId: id,
    listen: text,
    url: text,
    token: text,
    credsFile: text,
    caFile: text,
    certFile: text,
    keyFile: text,
    replicas: positive,
    shardCount: positive,
    storeBytesMax: positive,
    layerStore: text,
    layerCache: text,
    ociRuntime: text,
    coherentStore: z.boolean(),
    registries: text,
    registryAuthFile: text,
    swapMb: positive,
    memoryMb: positive,
    httpHost: text,
    e2bInternet: z.boolean(),
    httpPort: z.int().min(0).max(65_535),
    logLevel: text,
    ...networkConfig,
  })
  .partial()
  .extend(settings.shape);

export type NodeConfig = z.infer<typeof config>;

const configFile = z.object({ format: z.literal(1), config });

export function rememberedConfig(home: string): NodeConfig {
  return readHomeFile(homePaths(home).config, configFile)?.config ?? {};
}

export function rememberConfig(home: string, given: NodeConfig): void {
  writeHomeFile(homePaths(home).config, { format: 1, config: given });
}

/** Lays what was given now over what was remembered, and refuses what cannot work together. */
export function mergeConfig(remembered: NodeConfig, given: NodeConfig): NodeConfig {
  const merged = { ...remembered, ...given };
  if (given.credsFile && !given.token) delete merged.token;
  if (given.token && !given.credsFile) delete merged.credsFile;
  if (merged.token && merged.credsFile) throw failure('invalid', 'Give --token or --creds, not both.');
  if (merged.nodeId === ANY_NODE) {
    throw failure('invalid', `"${ANY_NODE}" stands for every node. Give --node-id another name.`);
  }
  if (merged.url?.includes('@')) {
    throw failure('invalid', 'The URL holds a credential. Give that as ROLLBOX_TOKEN or with --creds.');
  }
  if (merged.url && merged.listen) {
    throw failure(
      'invalid',
      '--listen opens the private NATS server, and a node with --url (or ROLLBOX_URL) has none. ' +
        'Give one of them, with --reset if the other is remembered from an earlier start.',
    );
  }
  if (!merged.url && (merged.credsFile ?? merged.caFile ?? merged.certFile ?? merged.token)) {
    throw failure('invalid', '--token, --creds and the --tls flags are for your own NATS server. Add --url.');
  }
  if (!merged.url && (merged.replicas ?? 1) > 1) {
    throw failure('invalid', '--replicas above 1 needs a NATS cluster. Name its servers with --url.');
  }
  if (Boolean(merged.certFile) !== Boolean(merged.keyFile)) {
    throw failure('invalid', '--tls-cert and --tls-key go together. Give both.');
  }
  const { memoryMb = Infinity, memoryHeadroomMb = defaultHeadroomMb(merged.memoryMb ?? 0) } = merged;
  if (memoryMb < 2 * memoryHeadroomMb) {
    throw failure(
      'invalid',
      `--memory (${memoryMb}MiB) must be at least twice --memory-headroom (${memoryHeadroomMb}MiB), ` +
        'or even an empty node would be short of memory. Raise the one or lower the other.',
    );
  }
  const { graceMs, heartbeatMs } = { ...DEFAULT_SETTINGS, ...merged };
  if (graceMs < 3 * heartbeatMs) {
    throw failure(
      'invalid',
      `--grace (${graceMs}ms) must be at least three times --heartbeat (${heartbeatMs}ms), ` +
        'or one late heartbeat would lose a node.',
    );
  }
  return merged;
}

export function settingsOf(from: NodeConfig): Partial<NodeSettings> {
  return settings.parse(from);
}

export function layerStoreOf(home: string, from: NodeConfig): string {
  return from.layerStore ?? homePaths(home).store;
}

export interface Credentials {
  readonly token?: string;
  readonly credsFile?: string;
  readonly tls?: { readonly caFile?: string; readonly certFile?: string; readonly keyFile?: string };
}

export function credentialsOf({ token, credsFile, caFile, certFile, keyFile }: NodeConfig): Credentials {
  return { token, credsFile, tls: (caFile ?? certFile) ? { caFile, certFile, keyFile } : undefined };
}
