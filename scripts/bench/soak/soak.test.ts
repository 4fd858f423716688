import t from 'tap';
import { flatness } from './soak.js';

function missed(descriptorsAt: (round: number) => number): string[] {
  const rest = {
    daemonMb: 100,
    natsMb: 30,
    othersMb: 9,
    processes: 5,
    mounts: 60,
    loops: 1,
    cgroups: 20,
    diskMb: 9,
  };
  const looks = Array.from({ length: 30 }, (_, round) => ({ ...rest, descriptors: descriptorsAt(round) }));
  return Object.entries(flatness(looks)).flatMap(([name, { met }]) => (met === false ? [name] : []));
}

t.test('a slow leak is a miss, and neither warming up nor one spike is', async (t) => {
  t.strictSame(
    missed((round) => 100 + Math.floor(round / 10)),
    ['descriptorsGrowth'],
  );
  t.strictSame(
    missed((round) => 100 + Math.min(round, 9)),
    [],
  );
  t.strictSame(
    missed((round) => (round === 29 ? 500 : 100)),
    [],
  );
  t.throws(() => flatness([]), /longer --soak-time/);
});
