import { randomBytes } from 'node:crypto';
import type { Test } from 'tap';
import type { Journal, Stored } from '../../actors/ports/journal.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { nodeKey } from '../../actors/protocol/subjects.js';
import { allPages, appendAll, bytes, freshKey, freshWord, readTexts, text, type Open } from './samples.js';

const shown = (stored: Stored | null): unknown => stored && [stored.key, stored.sequence, text(stored.data)];
const numbered = (count: number): string[] => Array.from({ length: count }, (_, at) => `entry ${at}`);

export async function journalContract(t: Test, open: Open<Journal>): Promise<void> {
  await t.test('a key that was never written has nothing', async (t) => {
    const journal = await open(t);
    const key = freshKey();
    t.same(
      [await journal.last(key), await journal.next(key, 0), await journal.read(key, 0)],
      [null, null, []],
    );
  });

  await t.test('an append needs the sequence of its own key’s last message', async (t) => {
    const journal = await open(t);
    const [key, neighbour] = [freshKey(), freshKey()];
    t.equal(await journal.append(key, bytes('early'), 7), 'conflict');
    const [first] = await appendAll(journal, key, ['a']);
    const [between] = await appendAll(journal, neighbour, ['x']);
    t.ok(first > 0 && between > first, 'sequences grow within a shard');
    t.equal(await journal.append(key, bytes('a'), 0), 'conflict', 'a repeat conflicts with its earlier copy');
    t.equal(await journal.append(key, bytes('b'), between), 'conflict');
    const [second] = await appendAll(journal, key, ['b'], first);
    t.equal(await journal.append(key, bytes('c'), first), 'conflict');

    t.same(shown(await journal.next(key, 0)), [key, first, 'a']);
    t.same(shown(await journal.next(key, first)), [key, second, 'b']);
    t.equal(await journal.next(key, second), null);
    t.same(shown(await journal.last(key)), [key, second, 'b']);
    t.same(await readTexts(journal, key), ['a', 'b']);
    t.same(await readTexts(journal, key, first), ['b']);
    t.same(await journal.read(key, second + 1000), []);
  });

  await t.test('of racing appends, exactly one is stored', async (t) => {
    const journal = await open(t);
    const key = freshKey();
    const winners: string[] = [];
    for (let head = 0; winners.length < 10;) {
      const values = numbered(5).map((value) => `${value} of round ${winners.length}`);
      const results = await Promise.all(values.map((value) => journal.append(key, bytes(value), head)));
      const won = results.filter((result) => result !== 'conflict');
      if (!t.equal(won.length, 1)) return;
      head = won[0];
      winners.push(values[results.indexOf(head)]);
    }
    t.same(await readTexts(journal, key), winners);
  });

  await t.test('long journals come back whole, in order and unmixed', async (t) => {
    const journal = await open(t);
    const keys = [freshKey(), freshKey()];
    const values = numbered(300);
    const [sequences] = await Promise.all(keys.map((key) => appendAll(journal, key, values)));
    for (const key of keys) t.same(await readTexts(journal, key), values);
    t.same(await readTexts(journal, keys[0], sequences[99]), values.slice(100));
  });

  await t.test('bytes are kept exactly, from none to the largest entry, over several pages', async (t) => {
    const journal = await open(t);
    const key = freshKey();
    const sizes = [0, 1, ...Array(30).fill(200), ...Array(6).fill(950 * 1024), 3];
    const values = sizes.map((size) => randomBytes(size));
    const sequences = await appendAll(journal, key, values);
    const read = await allPages((after) => journal.read(key, after));
    t.same(
      read.map(({ data }) => sha256(data)),
      values.map((value) => sha256(value)),
    );
    t.equal(sha256((await journal.next(key, sequences[32]))!.data), sha256(values[33]));
  });

  await t.test('a scan gives every sandbox of one shard, in order', async (t) => {
    const journal = await open(t);
    const shard = journal.shardCount - 1;
    const [start] = await appendAll(journal, freshKey(shard), ['before']);
    await appendAll(journal, nodeKey(freshWord()), ['a node']);
    if (shard > 0) await appendAll(journal, freshKey(0), ['another shard']);
    const written = [];
    for (const key of [freshKey(shard), freshKey(shard), freshKey(shard)]) {
      const sequences = await appendAll(journal, key, numbered(15));
      written.push(...sequences.map((sequence, at) => [key, sequence, `entry ${at}`]));
    }
    const scan = async (): Promise<unknown[]> =>
      (await allPages((after) => journal.scan(shard, after), start)).map(shown);
    t.same(await scan(), written);
    await journal.purge(written[15][0], written[29][1] + 1);
    t.same(await scan(), written.toSpliced(15, 15), 'and steps over what was purged');
    t.equal(await journal.end(shard), written.at(-1)[1], 'up to its end');
    await journal.purge(written[30][0], written[44][1] + 1);
    t.equal(await journal.end(shard), written[14][1], 'which is the last message that is left');
  });

  await t.test('a purge removes only that key’s messages before the bound', async (t) => {
    const journal = await open(t);
    const [key, neighbour] = [freshKey(), freshKey()];
    await appendAll(journal, neighbour, ['kept']);
    const sequences = await appendAll(journal, key, ['a', 'b', 'c']);
    for (const bound of [0, 1, sequences[0]]) await journal.purge(key, bound);
    t.same(await readTexts(journal, key), ['a', 'b', 'c']);
    await journal.purge(key, sequences[2]);
    t.same(await readTexts(journal, key), ['c']);
    t.equal(await journal.append(key, bytes('d'), 0), 'conflict');

    await journal.purge(key, sequences[2] + 1);
    t.equal(await journal.last(key), null);
    t.equal(await journal.append(key, bytes('d'), sequences[2]), 'conflict');
    const [again] = await appendAll(journal, key, ['anew']);
    t.ok(again > sequences[2], 'an emptied key starts again, and no sequence is used twice');
    await journal.purge(key, sequences[2] + 1);
    t.same(await readTexts(journal, key), ['anew'], 'a late repeat of the purge spares what came after');
    t.same(await readTexts(journal, neighbour), ['kept']);
  });

  await t.test('nodes are listed while they have a journal', async (t) => {
    const journal = await open(t);
    const node = `Node_${freshWord()}`;
    const before = await journal.nodes();
    const sequences = await appendAll(journal, nodeKey(node), ['a', 'b']);
    await appendAll(journal, freshKey(), ['a sandbox']);
    t.same((await journal.nodes()).toSorted(), [...before, node].toSorted());
    t.same(await readTexts(journal, nodeKey(node)), ['a', 'b']);
    await journal.purge(nodeKey(node), sequences[1] + 1);
    t.same((await journal.nodes()).toSorted(), before.toSorted());
  });

  await t.test('use is a share, and writing does not lower it', async (t) => {
    const journal = await open(t);
    const before = await journal.used();
    await appendAll(journal, freshKey(), [randomBytes(10_000)]);
    const after = await journal.used();
    t.ok(before >= 0 && before <= after && after <= 1, `${before}, then ${after}`);
  });
}
