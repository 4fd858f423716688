import pLimit from 'p-limit';
import type { ProjectJournal } from '../projects/journal.js';
import { forfeit } from '../projects/meter.js';
import type { Context } from '../runtime/context.js';
import { Copy } from '../runtime/copy.js';
import { persist } from '../runtime/patience.js';
import { lost } from '../sandbox/endings.js';
import { NodeJournal } from '../supervisor/node-journal.js';
import { settle } from '../supervisor/settle.js';
import { SANDBOXES_AT_ONCE } from '../supervisor/recovery.js';

/**
 * Fences `node` if its journal still ends at `head`, marks its sandboxes lost and frees their quota. Of several survivors that try,
 * the conditional append lets one through. If that one dies half-way, the journal falls silent again and another
 * starts over.
 */
export async function takeOver(
  context: Context,
  projects: ProjectJournal,
  node: string,
  head: number,
): Promise<void> {
  const journal = new NodeJournal(context, node);
  const { roll } = journal;
  await journal.catchUp();
  if (roll.head !== head || !(await journal.tryAppend([{ type: 'fenced', by: context.node }]))) return;
  context.reached('node-fenced');
  context.logger.warn({ peer: node, sandboxes: roll.members.size }, 'fenced a silent node');

  const how = lost(`node ${node} was silent for longer than the grace time`);
  let unsettled = 0;
  await pLimit(SANDBOXES_AT_ONCE).map([...roll.members], async ([id, key]) => {
    const copy = new Copy(context, key);
    try {
      await persist(context, 'replay a lost sandbox', () => copy.catchUp());
      await settle(context, copy, id, how);
    } catch (err) {
      unsettled++;
      context.logger.error({ err, key }, 'left a sandbox untouched');
    }
  });
  await forfeit(context, projects, node, roll.head);
  // After a conflict the node is back and clearing up itself, or another survivor has taken over.
  if (unsettled === 0) await journal.tryAppend([{ type: 'swept' }]);
}
