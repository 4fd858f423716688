// Stands in for a daemon that a test kills. Usage: HOME (hold | burst)
import { SILENT } from '../../../actors/ports/world.js';
import { openContainerBackend } from '../index.js';
import { STORE, exec, placementOf } from './test-backend.js';

const [home, mode] = process.argv.slice(2);
// The test holds the other end, so this process ends with it at the latest.
process.stdin.resume().on('end', () => process.exit(1));
const backend = await openContainerBackend({ home, store: STORE, logger: SILENT });

if (mode === 'hold') {
  const guest = await backend.create(await placementOf('held'));
  await guest.run(1, exec('echo run >> /runs; until [ -e /gate ]; do sleep 0.02; done; cat /runs; exit 3'));
} else {
  const placement = await placementOf('');
  await Promise.all(
    Array.from({ length: 40 }, (_, index) => backend.create({ ...placement, id: `b${index}` })),
  );
}
