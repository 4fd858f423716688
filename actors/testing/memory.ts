// The least that a unit test needs of a node's context: a journal and blobs in memory, and no waiting.
import { SILENT } from '../ports/world.js';
import { DEFAULT_SETTINGS } from '../settings.js';

export function memoryContext(messages = []) {
  let ids = 0;
  let sequences = messages.at(-1)?.sequence ?? 0;
  const chunks = new Map();
  const of = (key, after = 0) => messages.filter((stored) => stored.key === key && stored.sequence > after);
  const journal = {
    shardCount: 1,
    async append(key, data, expected) {
      if ((of(key).at(-1)?.sequence ?? 0) !== expected) return 'conflict';
      messages.push({ key, sequence: ++sequences, data: Buffer.from(data) });
      return sequences;
    },
    next: async (key, after) => of(key, after)[0] ?? null,
    last: async (key) => of(key).at(-1) ?? null,
    read: async (key, after) => of(key, after),
    async purge(key, before) {
      for (const stored of of(key))
        if (stored.sequence < before) messages.splice(messages.indexOf(stored), 1);
    },
  };
  return {
    messages,
    journal,
    blobs: {
      put: async ({ blob, index }, data) => void chunks.set(`${blob} ${index}`, Buffer.from(data)),
      get: async ({ blob, index }) => chunks.get(`${blob} ${index}`) ?? null,
    },
    clock: {
      nowMs: () => 1_800_000_000_000,
      monotonicMs: () => 0,
      after(_delayMs, callback) {
        const immediate = setImmediate(callback);
        return () => clearImmediate(immediate);
      },
    },
    random: { id: () => `id${++ids}`, fraction: () => 0.5 },
    logger: SILENT,
    reached() {},
    node: 'node1',
    boot: 'boot1',
    settings: DEFAULT_SETTINGS,
  };
}
