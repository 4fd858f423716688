import { sha256 } from './codec.js';

/** The target that lets any node answer. No node has this id. */
export const ANY_NODE = 'any';

/** Project ids, node ids, sandbox ids and tokens: each is safe as one word of a subject or a path. */
export const ID_PATTERN = /^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$/;

export function requestSubject(project: string, target: string, operation: string): string {
  return `rollbox.v1.${project}.${target}.${operation}`;
}

export function parseRequestSubject(subject: string): { project: string; operation: string } | null {
  const [, , project, , operation] = subject.split('.');
  return project && operation && ID_PATTERN.test(project) ? { project, operation } : null;
}

/** A node replies to a project's requests only under this prefix, followed by a dot. */
export function inboxPrefix(project: string): string {
  return `rollbox-inbox.v1.${project}`;
}

/** Subjects between nodes. Workers have no use for them, and no right to them. */
export const NODE_INBOX_PREFIX = 'rollbox-cluster.v1.inbox';
export const HEARTBEAT_SUBJECT = 'rollbox-cluster.v1.heartbeat';

export function peerSubject(node: string, operation: string): string {
  return `rollbox-cluster.v1.node.${node}.${operation}`;
}

/** Names one journal: `sandbox.<shard>.<project>.<hash of the name>`, `node.<id>` or `project.<word>`. */
export type JournalKey = string;

export function sandboxKey(project: string, name: string, shardCount: number): JournalKey {
  const hash = sha256(name);
  // join() gives one flat string, where a template would keep its pieces alive for as long as the key.
  return ['sandbox', parseInt(hash.slice(0, 8), 16) % shardCount, project, hash.slice(0, 32)].join('.');
}

/** Calls share the sandboxes' shards. The word before the hash keeps their journals apart from any sandbox's. */
function keyBeside(word: string, project: string, name: string, shardCount: number): JournalKey {
  return sandboxKey(project, name, shardCount).replace(/\.(?=\w+$)/, `.${word}-`);
}

export function callKey(project: string, key: string, shardCount: number): JournalKey {
  return keyBeside('call', project, key, shardCount);
}

/** The journal that lists the calls whose parent has this name. */
export function callLinksKey(project: string, name: string, shardCount: number): JournalKey {
  return keyBeside('links', project, name, shardCount);
}

export function isCallKey(key: JournalKey): boolean {
  return /\.(call|links)-\w+$/.test(key);
}

/** The one journal of credentials. Its place is that of a project which cannot exist. */
export const CREDENTIALS_KEY: JournalKey = 'sandbox.0._cluster.credentials';

export function nodeKey(node: string): JournalKey {
  return `node.${node}`;
}

/** The one journal of all projects and their use. */
export const PROJECTS_KEY: JournalKey = 'project.tree';

/** The shard of a sandbox's journal, or null for any other. */
export function shardOf(key: JournalKey): number | null {
  return key.startsWith('sandbox.') ? parseInt(key.slice('sandbox.'.length), 10) : null;
}

export function projectOf(key: JournalKey): string {
  return key.split('.')[2] ?? '';
}
