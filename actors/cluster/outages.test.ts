import t from 'tap';
import { NodeJournal } from '../supervisor/node-journal.js';
import { OUTAGES_MAX, Roll } from '../supervisor/roll.js';
import { memoryContext } from '../testing/memory.js';
import { Outages } from './outages.js';

t.test("any node tells the outages in the life of another node's sandbox", async (t) => {
  const context = memoryContext();
  const other = new NodeJournal({ ...context, node: 'other' }, 'other');
  const away = (fromMs: number, toMs: number) => other.tryAppend([{ type: 'outage', fromMs, toMs }], toMs);
  const outages = new Outages(context, new Roll());
  const during = (createdAtMs: number, endedAtMs: number | null) =>
    outages.during({ node: 'other', createdAtMs, endedAtMs });

  await away(10, 20);
  await away(30, 40);
  t.strictSame(await Promise.all([during(20, null), during(5, 25)]), [[[30, 40]], [[10, 20]]]);
  await away(50, 60);
  t.strictSame(await during(45, null), [[50, 60]], 'it reads on');

  for (let count = 1; count <= OUTAGES_MAX; count++) await away(100 * count, 100 * count + 1);
  t.strictSame((await during(0, null))[0], [200, 201], 'outages that were merged are not shown as one');
});
