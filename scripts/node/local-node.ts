// The node of a home, as other processes see it.
import { closeSync } from 'node:fs';
import { readNodeFile, type NodeFile } from '../../sdk/home.js';
import { probeHealth, type Health } from './health.js';
import { homePaths } from './home-files.js';
import { daemonPid, lock, tryLock } from './lock.js';

export type Say = (message: string) => void;

/** Null unless the home's daemon is alive and has finished starting. */
export function localNode(home: string): NodeFile | null {
  const pid = daemonPid(home);
  const file = pid === null ? null : readNodeFile(home);
  return file?.pid === pid ? file : null;
}

export async function localHealth(home: string): Promise<Health | null> {
  const node = localNode(home);
  return node?.http ? probeHealth(node.http, node.pid) : null;
}

/** Runs `work` while no other `up` or `down` acts on the home. */
export async function inTurn<T>(home: string, say: Say, work: () => Promise<T>): Promise<T> {
  const path = homePaths(home).controlLock;
  let descriptor = tryLock(path);
  if (descriptor === null) say('Waiting for another command that is starting or stopping this node.');
  while (descriptor === null) descriptor = await lock(path, Infinity);
  try {
    return await work();
  } finally {
    closeSync(descriptor);
  }
}
