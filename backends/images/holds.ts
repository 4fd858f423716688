// Holds keep collections off what work under way is about to name. docs/store.md has the protocol.
//
//   holds/<random>.hold    removed by its process when the work has ended
//   holds/<random>.loan    lapses by itself
import { randomUUID } from 'node:crypto';
import { join, resolve } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import pLimit from 'p-limit';
import { z } from 'zod';
import { ABANDONED_MS, LOAN_MS, type Items } from '../../actors/ports/images.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import { isErrno, unlessMissing } from '../host/tools.js';
import { reprieve } from './condemned.js';
import { CALLS_AT_ONCE, folderOf, pathsOf } from './layout.js';
import { mkdir, readFile, readdir, rm, stat, writeFile } from './store-fs.js';

const FORMAT = 1;
/** A hold that busy work keeps sharing is not joined past this age, so that each user has most of its life. */
const SHARED_MS = 3_600_000;
/** A loan is for a caller's next request. It is given this much more than was promised, for clocks that differ. */
const LOAN_LIFE_MS = 2 * LOAN_MS;

const LOAN_SHARED_MS = 60_000;
/** Work that has ended waits this long for its holds to go. A slow store must not keep its caller. */
const RELEASE_WAIT_MS = 20;

const holdFile = z.object({
  format: z.literal(FORMAT),
  layers: z.array(z.string()),
  names: z.array(z.string()),
});

interface Hold {
  readonly path: string;
  readonly placedAtMs: number;
  readonly placed: Promise<void>;
  /** The newest scope that may be counting on it. */
  scope: number;
}

/** Writes the file, and only then looks for condemnations. A collection does the same two things the other way round. */
async function place(store: string, path: string, items: Items): Promise<void> {
  const write = (): Promise<void> => writeFile(path, JSON.stringify({ format: FORMAT, ...items }));
  try {
    await write().catch(async (error: unknown) => {
      if (!isErrno(error, 'ENOENT')) throw error;
      await mkdir(folderOf(store, 'holds'), { recursive: true });
      await write();
    });
  } catch (error) {
    // A node that may only read the store still runs sandboxes. docs/store.md says what it risks.
    if (isErrno(error, 'EROFS')) return;
    throw error;
  }
  await reprieve(store, pathsOf(store, items));
}

/** One process's holds on one store. It cannot tell which scope asks, so a hold outlasts all that were open. */
class Holder {
  private scopes = 0;
  /** Oldest first. */
  private readonly open = new Set<number>();
  private readonly holds = new Set<Hold>();
  private readonly shared = new Map<string, Hold>();

  constructor(private readonly store: string) {}

  async scope<T>(work: () => Promise<T>): Promise<T> {
    const scope = ++this.scopes;
    this.open.add(scope);
    try {
      return await work();
    } finally {
      const [oldest] = this.open;
      this.open.delete(scope);
      if (scope === oldest)
        await Promise.race([this.release(), pause(RELEASE_WAIT_MS, null, { ref: false })]);
    }
  }

  async hold(items: Items): Promise<Hold | null> {
    if (this.open.size === 0) return null;
    const key = JSON.stringify([items.layers, items.names]);
    let hold = this.shared.get(key);
    if (!hold || Date.now() - hold.placedAtMs > SHARED_MS) {
      const path = join(folderOf(this.store, 'holds'), `${randomUUID()}.hold`);
      hold = { path, placedAtMs: Date.now(), placed: place(this.store, path, items), scope: 0 };
      this.holds.add(hold);
      this.shared.set(key, hold);
    }
    hold.scope = this.scopes;
    try {
      await hold.placed;
    } catch (error) {
      if (this.shared.get(key) === hold) this.shared.delete(key);
      throw error;
    }
    return hold;
  }

  /** Leaves it to lapse. */
  abandon(hold: Hold): void {
    this.holds.delete(hold);
  }

  private async release(): Promise<void> {
    const [oldest = Infinity] = this.open;
    const done = [...this.holds].filter((hold) => hold.scope < oldest);
    for (const hold of done) this.holds.delete(hold);
    for (const [key, hold] of this.shared) if (hold.scope < oldest) this.shared.delete(key);
    await pLimit(CALLS_AT_ONCE).map(done, async ({ path, placed }) => {
      await placed.catch(() => {}); // Whoever asked for it has heard.
      await rm(path, { force: true }).catch(() => {}); // It lapses, as a dead process's does.
    });
  }
}

const holders = new Map<string, Holder>();

/** Whatever this process adds to the store, finds with `hasLayer` or saves while `work` runs is held until it ends. */
export function holdingLayers<T>(store: string, work: () => Promise<T>): Promise<T> {
  const holder = holders.get(resolve(store)) ?? new Holder(store);
  holders.set(resolve(store), holder);
  return holder.scope(work);
}

/** Whichever of the items is in the store after this call stays there. Outside `holdingLayers` it does nothing. */
export async function hold(store: string, items: Items): Promise<void> {
  await holders.get(resolve(store))?.hold(items);
}

/** Holds the items for `name`, which records them. A write that was given up on may still land, so its hold stays. */
export function holdToName<T>(store: string, items: Items, name: () => Promise<T>): Promise<T> {
  return holdingLayers(store, async () => {
    const holder = holders.get(resolve(store)) as Holder;
    const placed = (await holder.hold(items)) as Hold;
    try {
      return await name();
    } catch (error) {
      if (hasCode(error, 'unavailable')) holder.abandon(placed);
      throw error;
    }
  });
}

/** The loans that this process has placed lately, oldest first. A caller that asks in a loop writes few files. */
const recentLoans = new Map<string, number>();

export async function lend(store: string, items: Items): Promise<void> {
  for (const [key, atMs] of recentLoans) {
    if (Date.now() - atMs < LOAN_SHARED_MS) break;
    recentLoans.delete(key);
  }
  const key = sha256(JSON.stringify([store, items]));
  if (recentLoans.has(key)) return;
  await place(store, join(folderOf(store, 'holds'), `${randomUUID()}.loan`), items);
  recentLoans.set(key, Date.now());
}

function itemsIn(path: string, text: string): Items | null {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    // Its writer has not finished, and so has yet to look for condemnations.
    return null;
  }
  const parsed = holdFile.safeParse(value);
  if (parsed.success) return parsed.data;
  throw failure('unsupported', `A newer Rollbox wrote the hold ${path}. Upgrade this node.`);
}

export async function readHolds(store: string): Promise<{ held: Items; lapsed: string[] }> {
  const folder = folderOf(store, 'holds');
  const live: Items[] = [];
  const lapsed: string[] = [];
  await pLimit(CALLS_AT_ONCE).map((await unlessMissing(readdir(folder))) ?? [], async (file) => {
    const path = join(folder, file);
    const facts = await unlessMissing(stat(path));
    if (!facts) return;
    if (Date.now() - facts.mtimeMs > (file.endsWith('.loan') ? LOAN_LIFE_MS : ABANDONED_MS))
      return void lapsed.push(path);
    const items = itemsIn(path, (await unlessMissing(readFile(path, 'utf8'))) ?? '');
    if (items) live.push(items);
  });
  return {
    held: { layers: live.flatMap(({ layers }) => layers), names: live.flatMap(({ names }) => names) },
    lapsed,
  };
}
