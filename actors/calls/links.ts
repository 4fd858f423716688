// Which calls grade which rollout. The links of a name have a journal of their own, which any node may add to, so a
// call neither waits for the sandbox's node nor counts as its activity.
import type { CallReplies } from '../protocol/calls.js';
import type { CallEvent } from '../protocol/events.js';
import { callLinksKey, type JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { appendEntry, decodeEntry, newEntry } from '../runtime/entries.js';
import { backOff, fromStore } from '../runtime/patience.js';

/** Keeps a page of the longest keys within a reply. */
const PAGE_KEYS = 200;

type Link = Extract<CallEvent, { type: 'call-linked' }>;

export class Links {
  /** This node's appends to one journal take turns, or each would conflict with all the others. */
  private readonly turns = new Map<JournalKey, Promise<void>>();

  constructor(private readonly context: Context) {}

  async exist(project: string, name: string): Promise<boolean> {
    return (await fromStore(this.context.journal.last(this.keyOf(project, name)))) !== null;
  }

  /** `id` is the parent's attempt. A link may be stored twice. */
  add(project: string, name: string, id: string, key: string): Promise<void> {
    const journal = this.keyOf(project, name);
    const append = (): Promise<void> => this.append(journal, { type: 'call-linked', id, key });
    const done = this.turns.get(journal)?.then(append, append) ?? append();
    this.turns.set(journal, done);
    return done.finally(() => this.turns.get(journal) === done && this.turns.delete(journal));
  }

  async page(project: string, name: string, id: string, after: number): Promise<CallReplies['call-list']> {
    const page = (await fromStore(this.context.journal.read(this.keyOf(project, name), after))).slice(
      0,
      PAGE_KEYS,
    );
    const links = page.flatMap((stored) => decodeEntry<Link>(stored).events);
    return {
      keys: links.filter((link) => link.id === id).map(({ key }) => key),
      next: page.at(-1)?.sequence ?? null,
    };
  }

  async has(project: string, name: string, id: string, key: string): Promise<boolean> {
    for (let after: number | null = 0; after !== null;) {
      const { keys, next }: CallReplies['call-list'] = await this.page(project, name, id, after);
      if (keys.includes(key)) return true;
      after = next;
    }
    return false;
  }

  private keyOf(project: string, name: string): JournalKey {
    return callLinksKey(project, name, this.context.journal.shardCount);
  }

  private async append(journal: JournalKey, link: Link): Promise<void> {
    const { context } = this;
    for (let failures = 0; ; await backOff(context, failures++)) {
      const head = (await fromStore(context.journal.last(journal)))?.sequence ?? 0;
      const entry = newEntry(context, 0, null, [link]);
      if ((await appendEntry(context, journal, entry, head, true)) !== 'conflict') return;
    }
  }
}
