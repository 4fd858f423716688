import t from 'tap';
import { failure } from '../../../actors/protocol/errors.js';
import { showMemory } from '../values.js';
import { takeSample } from './sample.js';
import { showSample } from './tables.js';

function usageOf(node: string, freeMb: number) {
  const used = { memoryMb: 4096 - freeMb, cacheMb: 10, swapMb: 100, cpuMs: 5 };
  const memory = {
    memoryTotalMb: 4096,
    memoryAvailableMb: freeMb,
    memoryAskedMb: 40_960,
    swapTotalMb: 2048,
    diskTotalMb: 9216,
    diskFreeMb: 3072,
  };
  const asked = { cpus: 1, memoryMb: 1024 };
  const name = `${'long/'.repeat(100)}on-${node}`;
  return {
    report: { node, state: 'serving', cpus: 2, cpusAsked: 40, load: 0.5, ...memory },
    tally: {
      events: { held: 3 },
      steps: {},
      endings: { evicted: 1 },
      reclaimedMb: { cache: 7, memory: 600 },
    },
    used,
    activities: { creating: 0, busy: 1, held: 2, idle: 3, paused: 4 },
    sandboxes: [
      { name, id: node, activity: 'idle', priority: 'best-effort', asked, used, reclaimed: 'cache' },
    ],
  };
}

const cluster = {
  status: async () => ({ nodes: ['n10', 'n3', 'n2'].map((node) => ({ node })) }),
  async usage(node: string) {
    if (node === 'n3') throw failure('unavailable', 'It is away.');
    return usageOf(node, node === 'n2' ? 3072 : 1024);
  },
};

t.test('nodes add up, and one that is away hides no other', async (t) => {
  const sample = await takeSample(cluster, 5, null);
  t.strictSame(showSample(sample).replace(/ +/g, ' ').split('\n'), [
    'NODE CORES ASKED LOAD MEMORY ASKED USED CACHE FREE SWAP USED DISK FREE',
    'n2 2 40 1 4.0G 40.0G 1.0G 10M 3.0G 2.0G 100M 9.0G 3.0G',
    'n10 2 40 1 4.0G 40.0G 3.0G 10M 1.0G 2.0G 100M 9.0G 3.0G',
    'all 2 4 80 2 8.0G 80.0G 4.0G 20M 4.0G 4.0G 200M 18.0G 6.0G',
    '',
    'NODE NEW BUSY HELD IDLE PAUSED DROPPED PAGED HOLDS EVICTED',
    'n2 0 1 2 3 4 7M 600M 3 1',
    'n10 0 1 2 3 4 7M 600M 3 1',
    'all 2 0 2 4 6 8 14M 1.2G 6 2',
    '',
    'n3 is left out. It is away.',
    '',
    'SANDBOX ACTIVITY CORES CPU MEMORY USED CACHE SWAP RECLAIMED PRIORITY NODE',
    '...ng/long/long/long/long/on-n10 idle 1 - 1.0G 3.0G 10M 100M cache best-effort n10',
    '...ong/long/long/long/long/on-n2 idle 1 - 1.0G 1.0G 10M 100M cache best-effort n2',
  ]);
  t.match(
    showSample(sample, 1),
    /FREE\nn10 .*\nall 2 +4 /,
    'a short screen keeps the fullest node and the totals',
  );
});

t.test('memory is short', async (t) => {
  t.strictSame([0, 0.7, 999, 1024, 13_107_200].map(showMemory), ['0', '1M', '999M', '1.0G', '12.5T']);
});
