import t from 'tap';
import { latencyOf } from './samples.js';

t.test('percentiles are by nearest rank', async (t) => {
  const samples = Array.from({ length: 200 }, (_, index) => 200 - index);
  t.strictSame(latencyOf(samples), { count: 200, p50Ms: 100, p99Ms: 198 });
  t.strictSame(latencyOf([3]), { count: 1, p50Ms: 3, p99Ms: 3 });
});
